package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/host/supervisor"
)

// Run runs one agent and its supervisor in this process until ctx ends, and then hands over and stops its etcd.
func Run(ctx context.Context, c Config) error {
	if err := c.Check(); err != nil {
		return err
	}
	lock, err := lockDataDir(ctx, c.DataDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	s := supervisor.New(ctx, c.logEtcd, func(state string) {
		if c.OwnsProcess {
			_, _ = daemon.SdNotify(false, state)
		}
	})
	defer s.Close()
	ours, theirs := net.Pipe()
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { s.Serve(theirs) })
	return runAgent(ctx, c, supervisor.NewClient(ours))
}

// RunProgram is [Run] for etcd-pilot itself, whose etcd outlives the agent. The process that was started becomes the
// supervisor, and returns the agent's exit status. It runs the program again, and there this call becomes the agent.
func RunProgram(ctx context.Context, c Config) (status int, err error) {
	if client, err := supervisor.Inherited(); err != nil {
		return 0, err
	} else if client != nil {
		return 0, runAgent(ctx, c, client)
	}
	lock, err := lockDataDir(ctx, c.DataDir)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	address, _ := netip.ParseAddr(c.Address)
	return supervisor.Run(ctx, supervisor.Options{
		Lock: lock, Probed: netip.AddrPortFrom(cmp.Or(address, cluster.Localhost), c.HTTPPort), Log: c.logger(), EtcdLog: c.logEtcd,
	})
}

func runAgent(ctx context.Context, c Config, s *supervisor.Client) error {
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer s.Close()
	for ctx.Err() == nil {
		switch exit, err := run(ctx, c, s, &waiting); {
		case err != nil:
			return err
		case exit.Problem != "":
			return errors.New(exit.Problem)
		case !exit.StartOver:
			return nil
		}
	}
	return nil
}

func (c Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.Default()) }

func (c Config) logEtcd(line string) {
	if c.EtcdLog == nil {
		c.logger().Info(line, "source", "etcd")
	} else {
		_, _ = io.WriteString(c.EtcdLog, line+"\n")
	}
}
