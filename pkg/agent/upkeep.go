package agent

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

// upkeeper looks after this master: binaries, disk, ports, certificates and names.
type upkeeper struct {
	binaries     []etcd.Binary
	certificates pki.State
	// inHosts and inZone are the tables last given to each.
	inHosts, inZone dns.Table
	// hostsGained is true while inHosts has a name or an address that is not written yet, and hostsChanged is when one last was.
	hostsGained  bool
	hostsChanged time.Time
	// fetchFailed is when each download last failed.
	fetchFailed map[cluster.Version]time.Time

	surveying, renewing, fetching, syncHosts, syncZone routine
}

func (a *agent) keepUp() {
	period := time.Second
	if a.calm() {
		period = calmPeriod
	}
	a.every(&a.surveying, period, func() work { return a.survey })
	if a.certs != nil {
		a.every(&a.renewing, min(10*time.Second, a.config.CertLifetime/10), func() work { return a.renewCertificates })
	}
	a.fetchMissing()
	a.publishNames()
	a.keepAdopted()
	a.keepAPIServer()
	a.tryPorts()
	a.lookForLeader()
}

func (a *agent) survey(ctx context.Context) func() {
	binaries := a.catalog.Scan(ctx)
	_ = os.MkdirAll(a.home.scratch(), 0o700)
	free, _ := disk.Free(a.home.dir)
	return func() {
		const coarse = 64 << 20 // so that the report does not change with every write
		a.binaries, a.view.Self.Versions, a.view.Self.FreeBytes = binaries, etcd.Versions(binaries), free/coarse*coarse
		a.scanDirs()
		a.view.Self.Unready = a.portsTaken()
	}
}

// portsTaken tries the ports that a new generation would need. It runs on the loop, so that it cannot get in etcd's way.
func (a *agent) portsTaken() string {
	self := a.view.Self
	for _, standby := range []bool{false, true} {
		ours := len(a.dying) > 0
		for _, u := range a.instances {
			ours = ours || u.Up && (u.Setup.Standby || !standby) // one on the standby ports has the real ones too, for its forwarder
		}
		if ours {
			continue
		}
		for _, addr := range append(a.clientAddresses(standby), self.At(self.Ports(standby).Peer)) {
			l, err := net.Listen("tcp", addr.String())
			if err != nil {
				return fmt.Sprintf("something else listens on %s: stop it, or give the agent other ports", addr)
			}
			_ = l.Close()
		}
	}
	return ""
}

func (a *agent) renewCertificates(context.Context) func() {
	state, err := a.certs.Refresh(time.Now())
	return func() {
		if a.note("certificates", err); err != nil {
			return
		}
		if a.keeper == nil && !state.LeafExpiry.IsZero() && time.Until(state.LeafExpiry) < 30*24*time.Hour {
			a.note("certificates", fmt.Errorf("the adopted certificates expire at %s, and the agent does not renew them: renew them as before", cluster.Stamp(state.LeafExpiry)))
		}
		if a.keeper != nil && a.certificates.Leaf != "" && state.Leaf != a.certificates.Leaf {
			a.log.Info("renewed this member's certificates", "until", state.LeafExpiry)
		}
		a.certificates, a.view.Self.CAExpiry = state, state.CAExpiry.UTC()
	}
}

// fetchMissing downloads one version at a time.
func (a *agent) fetchMissing() {
	const retryAfter = 15 * time.Second
	self, r := &a.view.Self, a.view.Local.Record
	if a.mirror == nil || r == nil {
		return
	}
	missing := slices.DeleteFunc(slices.Clone(r.Wanted), self.Versions.Has)
	lowest, _ := r.Current.Versions()
	if assigned := r.Current.Assignment(self.Name); assigned != nil {
		lowest = assigned.Version
	}
	if _, ok := self.Versions.StandIn(lowest); !ok && r.Formed() {
		missing = append(missing, lowest)
	}
	// Views share the map, so it is replaced and never changed.
	self.Unfetched = maps.Clone(self.Unfetched)
	maps.DeleteFunc(self.Unfetched, func(v cluster.Version, _ string) bool { return !slices.Contains(missing, v) })
	i := slices.IndexFunc(missing, func(v cluster.Version) bool {
		return self.Unfetched[v] == "" || a.view.Now.Sub(a.fetchFailed[v]) > retryAfter
	})
	if i < 0 {
		return
	}
	version := missing[i]
	a.every(&a.fetching, 0, func() work {
		return func(ctx context.Context) func() {
			err := a.mirror.Fetch(ctx, version, r.Goal.Settings.EtcdChecksums[version], a.home.binaries())
			surveyed := a.survey(ctx)
			return func() {
				if surveyed(); err == nil {
					a.log.Info("downloaded etcd " + version.String())
					return
				}
				failed := map[cluster.Version]string{}
				maps.Copy(failed, self.Unfetched)
				failed[version], self.Unfetched = err.Error(), failed
				if a.fetchFailed == nil {
					a.fetchFailed = map[cluster.Version]time.Time{}
				}
				a.fetchFailed[version] = time.Now()
			}
		}
	})
}
