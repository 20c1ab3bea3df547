package host

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// inheritance is how this master serves the clients that its cluster had before it was adopted.
type inheritance struct {
	// inherited is zero in a cluster that agents formed. own is false if it was taken from another master's adopted
	// member.
	inherited cluster.Inherited
	own       bool
	// inheritedFrom counts the adopted members that were on record at the start.
	inheritedFrom int
	// found is the record at the start: the saved one or, on a master that has no cluster yet, the store's. It may be nil.
	found *cluster.Record
	// extra are served beside the client port, and httpOnly are those of etcd's listen-client-http-urls.
	extra, httpOnly []cluster.Endpoint
	// likely are addresses that the adopted etcd may have served. They are served too, unless another process has them.
	likely []netip.AddrPort
}

// findInheritance returns what the cluster's adopted members came with. Only a master without a cluster asks the store,
// and only briefly: if that fails, the node starts the agent over once it has the record.
func (a *agent) findInheritance(ctx context.Context, local cluster.Local) cluster.Inheritance {
	record := local.Record
	if a.adopted == nil && !record.Formed() {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		record, _, _ = control.ReadRecord(ctx, a.store)
	}
	if !record.Formed() {
		return nil
	}
	a.found, a.inheritedFrom = record, len(record.Inherited)
	return record.Inherited
}

// returning gives a master that has lost its --data-dir the address that it was adopted at, in place of the flag's default.
func (c Config) returning(in cluster.Inherited) Config {
	if c.Address == DefaultConfig().Address && adopt.IsOwn(in.Address) {
		c.Address = in.Address.String()
	}
	return c
}

// inherit puts what the member came with in place of the flags' defaults.
func (a *agent) inherit(node cluster.Node, all cluster.Inheritance) error {
	in, own := all.For(node.Name, node.Address)
	if m := a.adopted; m != nil {
		if a.fresh {
			if err := m.KeepClients(node.Address); err != nil {
				return err
			}
		}
		in, own = m.Inherited, true
	}
	in = in.MovedTo(node.Address)
	a.inherited, a.own = in, own

	c, initial := &a.config, DefaultConfig()
	if c.ClientPort == initial.ClientPort {
		c.ClientPort = cmp.Or(in.Ports.Client, c.ClientPort)
	}
	if c.PeerPort == initial.PeerPort {
		c.PeerPort = cmp.Or(in.Ports.Peer, c.PeerPort)
	}
	if err := c.checkPorts(); err != nil {
		return fmt.Errorf("with the ports of the adopted member, %w", err)
	}
	c.ListenLocalhost, c.DNSSuffix = c.ListenLocalhost || in.Localhost, cmp.Or(c.DNSSuffix, in.DNSSuffix)
	for _, f := range in.Flags {
		a.flags = append(a.flags, etcd.Flag(f))
	}
	given, _ := c.etcdFlags() // Config.Check has validated them
	a.flags = append(a.flags, given...)
	return a.chooseWALDir()
}

func (a *agent) chooseWALDir() error {
	c, inherited := &a.config, a.inherited.WALDir
	switch {
	case c.WALDir != "":
		c.WALDir, _ = filepath.Abs(c.WALDir)
		if info, err := os.Stat(c.WALDir); err != nil || !info.IsDir() {
			return fmt.Errorf("--wal-dir %s is not a directory: mount the volume, or create it for a new member", c.WALDir)
		}
	case inherited == "":
	case a.adopted != nil || disk.Writable(inherited) == nil:
		c.WALDir = inherited
	default:
		a.warn(cluster.CodeWALDirUnwritable, fmt.Errorf("the adopted members keep their logs in %s, which this agent cannot write: "+
			"give it --wal-dir", inherited))
	}
	return c.checkWALDir()
}
