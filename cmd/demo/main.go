// Command demo switches three real agents from etcd2 to etcd3 under a writer, and checks every key.
// It then deletes a namespace, and undeletes it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

func main() {
	keep := flag.Bool("keep", false, "leave the cluster running until Ctrl-C")
	keys := flag.Int("keys", 2000, "how many objects of 2 KB to load")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *keys, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keys int, keep bool) error {
	dir, err := os.MkdirTemp("", "etcd-pilot-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := rig.New(rig.Options{Dir: dir, Insecure: true, Flags: []string{"--dns-suffix", ".demo.test", "--peer-by", "address"}})
	if err != nil {
		return err
	}
	defer c.Close()
	err = switchOver(ctx, c, keys)
	if err == nil {
		err = undelete(ctx, c)
	}
	if ctx.Err() != nil {
		return errors.New("interrupted, and cleaned up")
	}
	if err != nil || !keep {
		return err
	}
	heading("The cluster runs until Ctrl-C. In another terminal:")
	fmt.Printf("  export ETCD_PILOT_STORE=%s\n  %s status --watch\n  %[2]s backup now\n  %[2]s rollback\n", c.Store, c.Program)
	fmt.Printf("  curl %s/version\n  tail -f %s\n", c.Agents[0].URL(), c.Agents[0].LogFile())
	<-ctx.Done()
	return nil
}

func heading(format string, args ...any) { fmt.Printf("\n== "+format+"\n", args...) }

// show runs a command where the user can watch it.
func show(ctx context.Context, c *rig.Cluster, args ...string) error {
	fmt.Println("$ etcd-pilot", strings.Join(args, " "))
	cmd := c.Command(args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	return cmd.Wait()
}

func form(ctx context.Context, c *rig.Cluster) error {
	heading("Three agents form an etcd2 cluster")
	if err := show(ctx, c, "init", "--members", "3", "--version", "2.3.8"); err != nil {
		return err
	}
	for range 3 {
		a, err := c.Add()
		if err != nil {
			return err
		}
		if err := a.Start(); err != nil {
			return err
		}
	}
	return show(ctx, c, "wait", "--timeout", "2m")
}

func switchOver(ctx context.Context, c *rig.Cluster, keys int) error {
	if err := form(ctx, c); err != nil {
		return err
	}
	heading("Loading %d Kubernetes-shaped objects, and starting a writer", keys)
	data := rig.Objects(keys, 2000)
	data["/registry/_hidden/ключ"] = "the v2 API does not list this one"
	if err := c.Load(ctx, cluster.V2, data); err != nil {
		return err
	}
	writer, err := c.Write(cluster.V2, 300*time.Millisecond)
	if err != nil {
		return err
	}
	defer writer.Stop()

	to, key := etcd.LinkedVersion.String(), filepath.Join(strings.TrimPrefix(c.Store, "file://"), "control", "etcd-version")
	heading("Editing the version key")
	fmt.Printf("$ echo %s > %s\n", to, key)
	if err := os.WriteFile(key, []byte(to+"\n"), 0o600); err != nil {
		return err
	}
	if err := show(ctx, c, "wait", "--version", to, "--timeout", "5m"); err != nil {
		return err
	}
	if err := writer.Await(); err != nil {
		return err
	}
	writes := writer.Stop()
	fmt.Println()
	if err := show(ctx, c, "status"); err != nil {
		return err
	}

	heading("Checking every key through the v3 API")
	got, err := c.Read(ctx, cluster.V3)
	if err != nil {
		return err
	}
	if lost := got.Missing(data, writes.Acknowledged); len(lost) > 0 {
		return fmt.Errorf("%d keys are lost, the first being %s", len(lost), lost[0])
	}
	fmt.Printf("all %d loaded keys and all %d acknowledged writes are there\n", len(data), len(writes.Acknowledged))
	fmt.Printf("write gap at the switch, as the writer saw it: %d ms (its longest wait of all: %d ms)\n",
		writes.SwitchGap.Milliseconds(), writes.Gap.Milliseconds())
	return nil
}
