package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

// features are what the masters of a history have around their etcd.
type features struct{ downloads, certificates, names, apiServer bool }

// surroundings are one master's.
type surroundings struct {
	downloaded cluster.Versions
	// trust counts the changes of its CAs.
	trust int
	// cas are in its pki directory, and issued is what its agent has last made of them.
	cas    cluster.CAs
	issued credentials
	hosts  names
	// backend is its apiserver's, and patched is when the manifest was last changed.
	backend cluster.Backend
	patched time.Time
}

// names is a hosts file or a zone.
type names map[string]netip.Addr

func (m *master) installed(w *world) cluster.Versions {
	if w.has.downloads {
		return m.downloaded
	}
	return released
}

func (a *agent) inspect() node.MasterInspected {
	m := a.master
	found := node.MasterInspected{Versions: m.installed(a.world), FreeBytes: 1 << 40,
		Contents: make(map[cluster.Dir]cluster.Content, len(m.disk))}
	for _, d := range m.disk {
		found.Contents[d.name] = m.content(d.name)
	}
	if a.fails() {
		found.Contents, found.DirProblem = nil, mishap
	}
	return found
}

func (a *agent) download(version cluster.Version) node.Downloaded {
	m, problem := a.master, a.problem()
	if problem == "" && !m.downloaded.Has(version) {
		m.downloaded = append(slices.Clip(m.downloaded), version)
		slices.SortFunc(m.downloaded, cluster.Version.Compare)
		a.world.tally["downloads"]++
	}
	return node.Downloaded{Version: version, Versions: m.downloaded, Problem: problem}
}

func (a *agent) renewCertificates(r *cluster.Record) (renewed node.CertificatesRenewed) {
	m, rotation := a.master, cmp.Or(r, &cluster.Record{}).Rotation
	if a.node != nil && a.fails() {
		renewed.Problem = mishap
		if w := a.world; w.now.Sub(w.caAdded) <= caNoticedWithin {
			w.caAdded = w.now // this agent has yet to notice it
		}
	} else {
		renewed.Problem = m.followRotation(rotation)
	}
	if rotation.UnderWay() {
		renewed.OldClients = a.oldClients(a.world.clientCAs != rotation.To)
	} else if r != nil && r.TLS.UnderWay() {
		renewed.OldClients = a.oldClients(a.world.plainClient)
	}
	renewed.CAs, renewed.Borrowed = m.cas, m.adopted != nil
	renewed.Certificates = node.Certificates{Leaf: string(m.issued.signer), Trust: fmt.Sprint(m.trust, m.issued.trusted)}
	renewed.LeafExpiry, renewed.CAExpiry = a.now().AddDate(1, 0, 0), epoch.AddDate(10, 0, 0)
	return renewed
}

// caNoticedWithin is more than the time between an agent's reads of its CAs.
const caNoticedWithin = 15 * time.Second

// addCA has every master trust one more, which etcd sees only when it is restarted.
func (w *world) addCA() {
	w.tell("operator", "adds a CA")
	w.tally["CAs added"]++
	w.caAdded = w.now
	for _, m := range w.masters {
		m.trust++
	}
}

func table(members []cluster.Node) names {
	t := names{}
	for _, m := range members {
		t[m.Host] = m.Address
	}
	return t
}

func (a *agent) syncNames(place *names, members []cluster.Node) node.Synced {
	if a.fails() {
		return node.Synced{Failed: true, Problems: []string{mishap}}
	}
	was := *place
	*place = table(members)
	return node.Synced{Changed: !maps.Equal(was, *place)}
}

// tendAPIServer patches the manifest as the planner says. The apiserver then takes a few seconds to come back.
func (a *agent) tendAPIServer(v cluster.View) *cluster.APIServer {
	w, m := a.world, a.master
	report := &cluster.APIServer{Manifest: "kube-apiserver.yaml", Release: cluster.Version{Major: 1, Minor: 9}, Backend: m.backend}
	if to := plan.Backend(v, *report); to != "" && v.Looked {
		m.backend, m.patched, report.Backend = to, w.now, to
		w.tally["apiservers patched"]++
	}
	report.Starting = w.now.Sub(m.patched) < 3*time.Second
	report.Healthy = !report.Starting
	return report
}

// surroundingsMatch reports whether the members' names lead to them, and their apiservers read the keyspace with the data.
func (w *world) surroundingsMatch(r *cluster.Record) bool {
	version, _ := r.Current.Versions()
	for _, name := range r.Current.Names(nil) {
		m := w.master(name)
		if w.has.apiServer && r.Previous != nil && (m.backend == cluster.Etcd2) != version.IsV2() {
			return false
		}
		for _, other := range r.Current.Names(nil) {
			if node := w.master(other).node; w.has.names && (m.hosts[node.Host] != node.Address || w.zone[node.Host] != node.Address) {
				return false
			}
		}
	}
	return true
}
