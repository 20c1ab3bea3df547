package node

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// masterState is what the agent looks after on its master: binaries, disk and certificates.
type masterState struct {
	inspecting, renewing routine
	// inspectedAfter is how many actions had ended when the inspection under way began.
	inspectedAfter int
	certificates   Certificates
	// certified is the record whose members were last given to RenewCertificates, or one with the same.
	certified *cluster.Record
	// renewingFor is the last request that the leader had seen when that began.
	renewingFor cluster.RequestID

	downloading bool
	// downloadFailed is when each version's download last failed.
	downloadFailed map[cluster.Version]time.Time
}

func (n *Node) lookAfterMaster() {
	m := &n.master
	if n.due(&m.inspecting, n.period(time.Second)) {
		m.inspectedAfter = n.member.actionsEnded
		inspect := InspectMaster{RealPorts: true, StandbyPorts: true}
		for _, i := range n.member.instances {
			// One on the standby ports has the real ones too, for its forwarder.
			inspect.RealPorts = inspect.RealPorts && !i.Up
			inspect.StandbyPorts = inspect.StandbyPorts && (!i.Up || !i.Setup.Standby)
		}
		n.emit(inspect)
	}
	if n.config.RenewEvery > 0 {
		n.renewCertificates()
	}
	if n.view.Self.Downloads && n.record() != nil {
		n.downloadMissing()
	}
}

// InspectMaster ends in [MasterInspected]. It also tries the ports that a new generation would need and no etcd of
// this agent has. The host does that before it carries out the next effect, so that it cannot get in etcd's way.
type InspectMaster struct{ RealPorts, StandbyPorts bool }

// MasterInspected is what the master has.
type MasterInspected struct {
	Versions  cluster.Versions
	FreeBytes int64
	// PortProblem names a port that something else listens on.
	PortProblem string
	// Contents has every data directory, unless DirProblem says why they could not be listed.
	Contents   map[cluster.Dir]cluster.Content
	DirProblem string
	// LogProblem names a data directory whose write-ahead log is on a disk that is missing.
	LogProblem string
}

func (e MasterInspected) apply(n *Node) {
	const coarse = 64 << 20 // so that the report does not change with every write
	m, self := &n.master, &n.view.Self
	n.ended(&m.inspecting)
	n.news = n.news || !slices.Equal(self.Versions, e.Versions)
	self.Versions = e.Versions
	update(n, &self.FreeBytes, e.FreeBytes/coarse*coarse)
	update(n, &self.Unready, e.PortProblem)
	n.warn(cluster.CodeDataDirUnreadable, e.DirProblem)
	n.warn(cluster.CodeWALDiskMissing, e.LogProblem)
	if m.inspectedAfter == n.member.actionsEnded {
		n.sawDirs(e.Contents, e.DirProblem == "")
	}
}

// RenewCertificates issues or rereads them as needed. It ends in [CertificatesRenewed].
type RenewCertificates struct {
	// Record is nil, or has the rotation to follow, and the members whose clients this one may have to serve.
	Record *cluster.Record
}

func (n *Node) renewCertificates() {
	m, r, was := &n.master, n.record(), n.master.certified
	changed := r != was && r != nil && (was == nil || r.Rotation != was.Rotation || !maps.Equal(r.Nodes, was.Nodes))
	asked, period := n.lastAsked(), n.config.RenewEvery
	m.certified, m.renewing.hurried = r, m.renewing.hurried || changed || asked != m.renewingFor
	if r != nil && (r.Rotation.UnderWay() || r.TLS.UnderWay()) {
		period = min(period, time.Second) // the leader goes by the clients in the report
	}
	if n.due(&m.renewing, period) {
		m.renewingFor = asked
		n.emit(RenewCertificates{Record: r})
	}
}

// lastAsked returns the last request that the leader is known to have seen.
func (n *Node) lastAsked() cluster.RequestID {
	if n.leading() {
		return n.view.Desired.Request.ID
	}
	for _, peer := range n.peers.latest {
		if r := n.record(); r != nil && peer.Report.Boot == r.Leader.Boot {
			return peer.Asked
		}
	}
	return n.master.renewingFor
}

// Certificates has values that change with the member's own certificates, and with the CAs that it trusts.
type Certificates struct{ Leaf, Trust string }

// CertificatesRenewed is how they are now. With a Problem, only CAs and OldClients are set.
type CertificatesRenewed struct {
	CAs        cluster.CAs
	OldClients cluster.OldClients
	Certificates
	LeafExpiry, CAExpiry time.Time
	// Borrowed is true for those that an adopted member came with, which the agent cannot renew.
	Borrowed bool
	// NotForLocalhost is true if a client that has dialled 127.0.0.1 would refuse the one that etcd serves with.
	NotForLocalhost bool
	Problem         string
}

func (e CertificatesRenewed) apply(n *Node) {
	const warnBefore = 30 * 24 * time.Hour
	m := &n.master
	n.ended(&m.renewing)
	n.warn(cluster.CodeCertificatesFailed, e.Problem)
	update(n, &n.view.Self.CAs, e.CAs)
	update(n, &n.view.Self.RereadFor, m.renewingFor)
	n.view.Self.OldClients = e.OldClients
	if e.Problem != "" {
		return
	}
	expiring := ""
	if e.Borrowed && !e.LeafExpiry.IsZero() && e.LeafExpiry.Sub(n.view.Now) < warnBefore {
		expiring = "the adopted certificates expire at " + cluster.Stamp(e.LeafExpiry) +
			", and the agent does not renew them: renew them as before"
	}
	n.warn(cluster.CodeCertificatesExpiring, expiring)
	if !e.Borrowed && m.certificates.Leaf != "" && e.Leaf != m.certificates.Leaf {
		n.log(slog.LevelInfo, "renewed this member's certificates, until "+cluster.Stamp(e.LeafExpiry))
	}
	trustChanged := m.certificates.Trust != "" && e.Trust != m.certificates.Trust
	for _, i := range n.member.instances {
		// An etcd that started meanwhile may have read either set of CAs, so it restarts even if this change is undone.
		if p := i.process; p != nil && trustChanged && (p.since.IsZero() || !p.since.Before(m.renewing.began)) {
			p.certificates.Trust = "unknown"
		}
	}
	update(n, &m.certificates, e.Certificates)
	n.view.Self.CAExpiry, n.view.Self.NotForLocalhost = e.CAExpiry.UTC(), e.NotForLocalhost
}

// Download fetches a release of etcd, which must have one of the checksums if there are any. It ends in [Downloaded].
type Download struct {
	Version   cluster.Version
	Checksums []string
}

// Downloaded has the Versions that the master has now.
type Downloaded struct {
	Version  cluster.Version
	Versions cluster.Versions
	Problem  string
}

// downloadMissing fetches one version at a time.
func (n *Node) downloadMissing() {
	const retryAfter = 15 * time.Second
	m, self, missing := &n.master, &n.view.Self, n.missingVersions()
	if len(self.Unfetched) > 0 {
		self.Unfetched = maps.Clone(self.Unfetched) // views share the map
		maps.DeleteFunc(self.Unfetched, func(v cluster.Version, _ string) bool { return !slices.Contains(missing, v) })
	}
	for _, version := range missing {
		if !m.downloading && (self.Unfetched[version] == "" || n.view.Now.Sub(m.downloadFailed[version]) > retryAfter) {
			m.downloading = true
			n.emit(Download{Version: version, Checksums: n.record().Goal.Settings.EtcdChecksums[version]})
		}
	}
}

// missingVersions are those that the record wants ready, and the one that this member runs or would join with.
func (n *Node) missingVersions() cluster.Versions {
	r, self := n.record(), &n.view.Self
	missing := slices.DeleteFunc(slices.Clone(r.Wanted), self.Versions.Has)
	own, _ := r.Current.Versions()
	if assigned := r.Current.Assignment(self.Name); assigned != nil {
		own = assigned.Version
	}
	if _, ok := self.Versions.StandIn(own); !ok && r.Formed() {
		missing = append(missing, own)
	}
	return missing
}

func (e Downloaded) apply(n *Node) {
	m, self := &n.master, &n.view.Self
	m.downloading, self.Versions, n.news = false, e.Versions, true
	if e.Problem == "" {
		n.log(slog.LevelInfo, "downloaded etcd "+e.Version.String())
		return
	}
	unfetched := map[cluster.Version]string{}
	maps.Copy(unfetched, self.Unfetched)
	unfetched[e.Version], self.Unfetched = e.Problem, unfetched
	m.downloadFailed[e.Version] = n.view.Now
}
