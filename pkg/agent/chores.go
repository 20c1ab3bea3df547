package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// prepare does the part of a chore that belongs to the loop, and returns the rest.
func (a *agent) prepare(u *instance, c plan.Action) task {
	path := a.home.data(c.Dir)
	switch r := u.running; c.Kind {
	case plan.Bootstrap:
		return a.bootstrap(u, c)
	case plan.MakeEmpty:
		return func(context.Context) (func(), error) { return nil, disk.MkdirAll(path) }
	case plan.Start:
		return a.start(u, c)
	case plan.Halt:
		a.log.Info("stopping etcd", "dir", c.Dir)
		r.stopping, u.Health.Serving, a.dying = true, false, append(a.dying, r.Process)
		return func(context.Context) (func(), error) {
			r.Halt()
			return func() { u.down(cluster.Exit{}) }, nil
		}
	case plan.StopGracefully:
		a.log.Info("stopping etcd in order", "dir", c.Dir)
		r.stopping, u.Health.Serving = true, false
		return func(context.Context) (func(), error) {
			exit := r.Stop(20 * time.Second)
			return func() { u.down(exit) }, nil
		}
	case plan.StopForRestart:
		return a.stopForRestart(u, c)
	case plan.Forward:
		return a.forward(u)
	case plan.Announce:
		id := u.Health.ID
		return func(ctx context.Context) (func(), error) {
			err := r.client.SetPeerURL(ctx, id, c.Peers[c.Assignment.Name])
			h := r.client.Health(ctx)
			return func() { a.sawHealth(u, r, h) }, err
		}
	case plan.ReadLogEnd:
		return func(context.Context) (func(), error) {
			logEnd, _ := etcdv2.ReadLogEnd(path) // a log that cannot be read has none
			return func() { u.LogEnd = &logEnd }, nil
		}
	case plan.OfflineSnapshot:
		return a.offlineSnapshot(*c.OfflineSnapshot)
	case plan.Discard:
		a.log.Info("deleting a data directory that is no longer needed", "dir", c.Dir)
		return func(context.Context) (func(), error) { return nil, a.home.discard(c.Dir) }
	}
	return func(context.Context) (func(), error) { return nil, errors.ErrUnsupported }
}

func identity(c plan.Action) etcd.Identity {
	return etcd.Identity{Name: c.Assignment.Name, Token: c.Generation.Token, Peers: c.Peers}
}

func (a *agent) bootstrap(u *instance, c plan.Action) task {
	put := func(seed etcd.Seed) error {
		return seed.Bootstrap(a.home.data(c.Dir), a.home.scratch(), c.Assignment.Version, identity(c))
	}
	return func(ctx context.Context) (func(), error) {
		var err, own error
		if base := c.Generation.Base; base == nil {
			err = put(etcd.Seed{})
		} else if err = a.repo.UseBase(ctx, c.Generation.Token, *base, func(seed etcd.Seed) error { own = put(seed); return own }); err != nil && own == nil && !backup.Lasting(err) {
			err = storeFault{err}
		}
		if err != nil {
			return nil, err
		}
		return func() { u.Exit, u.Failures = cluster.Exit{}, 0 }, nil
	}
}

func (a *agent) binary(version cluster.Version) (etcd.Binary, error) {
	if b, ok := etcd.Pick(a.binaries, version); ok {
		return b, nil
	}
	return etcd.Binary{}, fmt.Errorf("neither etcd %s nor a later patch of it is installed: put it at %[1]s/etcd in a directory that --etcd-dir names", version)
}

func (a *agent) start(u *instance, c plan.Action) task {
	self, schemes := a.view.Self, plan.Schemes(a.view)
	ports := self.Ports(c.Assignment.Standby)
	config := etcd.Config{
		Identity: identity(c), DataDir: a.home.data(c.Dir), V2: c.Assignment.V2, Output: a.etcdOutput,
		ListenPeers: etcd.URLs(schemes.Peer, self.At(ports.Peer)), TLS: a.tlsFiles(),
	}
	httpURL, listenErr := a.listen(&config, schemes.Client, c.Assignment.Standby)
	if c.Assignment.Unchecked {
		config.Flags = etcd.WithoutCorruptCheck(config.Flags)
	}
	leaveManager := a.leaveManager(c)
	binary, err := a.binary(c.Assignment.Version)
	r, dying, names := &running{certificates: a.certificates, refresh: make(chan struct{}, 1)}, slices.Clone(a.dying), a.hostTable()
	u.Up, u.Setup, u.Health, u.LogEnd = true, c.Assignment.Setup, cluster.Health{}, nil
	return func(ctx context.Context) (func(), error) {
		if err := cmp.Or(err, listenErr); err != nil {
			return nil, err
		}
		if err := leaveManager(); err != nil {
			return nil, err
		}
		if self.ByName && a.config.DNSSuffix != "" {
			_, _ = a.syncHostsFile(ctx, names) // etcd looks its peers up as it starts; a failure is reported elsewhere
		}
		for _, p := range dying {
			p.Exit()
		}
		if err := a.home.placeLog(c.Dir, a.config.WALDir); err != nil {
			return nil, err
		}
		if !c.Assignment.Standby { // which has just been verified
			if err := etcd.CheckDatabase(binary.Version, config.DataDir); err != nil {
				return nil, err
			}
		}
		if r.client, err = etcd.DialApart(self.DirectURL(schemes.Client, ports.Client), httpURL, binary.Version, a.secure); err != nil {
			return nil, err
		}
		a.log.Info("starting etcd "+binary.Version.String(), "dir", c.Dir, "clients", config.ClientURL)
		if r.Process, err = etcd.Start(ctx, binary, config); err != nil {
			r.client.Close()
			return nil, err
		}
		if len(r.Dropped) > 0 {
			a.log.Info("etcd "+binary.Version.String()+" does not have these flags, and runs without them", "flags", r.Dropped)
		}
		return func() {
			u.running, r.since = r, time.Now()
			a.watch(u, r)
		}, nil
	}
}

func (a *agent) etcdOutput(line string) {
	if a.config.EtcdLog == nil {
		a.log.Info(line, "source", "etcd")
	} else {
		_, _ = io.WriteString(a.config.EtcdLog, line+"\n")
	}
}

// forward keeps trying while the old generation's process lets go of the port.
func (a *agent) forward(u *instance) task {
	routes, r := a.standbyRoutes(), u.running
	return func(ctx context.Context) (func(), error) {
		f, err := forward.Listen(routes...)
		for deadline := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(deadline) && ctx.Err() == nil; f, err = forward.Listen(routes...) {
			time.Sleep(time.Millisecond)
		}
		if err != nil {
			return nil, err
		}
		a.log.Info("the real client port now leads to the new generation")
		return func() {
			if u.forwarder = f; u.running != r {
				u.closeForwarder()
			}
		}, nil
	}
}
