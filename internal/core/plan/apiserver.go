package plan

import (
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Backend returns what this master's kube-apiserver must be set to, or "" to leave its manifest alone.
// The wrong backend shows an apiserver an empty cluster, so it goes only by what is on record.
func Backend(v cluster.View, now cluster.APIServer) cluster.Backend {
	r := v.Local.Record
	if !r.Formed() || r.Current.API() == "" || now.Override {
		return ""
	}
	api := r.Current.API()
	changed := r.Previous != nil && previousAPI(r.Previous) != api
	switch lowest, _ := r.Current.Versions(); {
	case now.Backend == api.Backend():
		return ""
	case changed && (api == cluster.V3 || r.Previous.RolledBack): // after a switchover or a rollback
	case api == cluster.V2 && !lowest.IsV2():
		return "" // after "etcdctl migrate" the v2 keyspace is full too, and stale
	case now.Backend == "" && (api == cluster.V2 || now.Uses() == cluster.Etcd3):
		return "" // its default serves, and adding the flag would restart it
	}
	return api.Backend()
}

func previousAPI(p *cluster.Previous) cluster.API {
	if p.Version.IsV2() || p.API == cluster.V2 {
		return cluster.V2
	}
	return cluster.V3
}

// noteKeyspace puts on record, once, that a first generation is not in etcd2 mode.
func (p *planner) noteKeyspace() *Step {
	version, _ := p.current.Versions()
	if p.current == nil || p.current.Base != nil || p.current.InV3 || version.IsV2() || p.op != nil || p.Self.APIServer == nil ||
		p.Work.Survey == nil || p.survey().Keys > 0 { // under any path: an apiserver may have an --etcd-prefix
		return nil
	}
	return p.swapping(p.noting("the data is in the v3 keyspace"), func(r *cluster.Record) { r.Current.InV3 = true })
}

// MaySwitch reports whether a switchover may yet come, for which the apiserver's other clusters must be ready.
func MaySwitch(v cluster.View) bool {
	r := v.Local.Record
	if !r.Formed() {
		return true
	}
	version, _ := r.Current.Versions()
	return version.HasV2() && (r.Current.Base == nil || r.Current.Base.API == cluster.V2)
}

// backendAfter returns the backend that an operation changes to, or "".
func (p *planner) backendAfter(op cluster.Operation) cluster.Backend {
	if backend := kindOf(op.Kind).backend; backend != nil {
		return backend(p)
	}
	return ""
}

func (p *planner) backendAfterSwitchover() cluster.Backend {
	if p.api() == cluster.V2 {
		return cluster.Etcd3
	}
	return ""
}

func (p *planner) backendAfterRollback() cluster.Backend {
	if api := previousAPI(p.record.Previous); api != p.api() {
		return api.Backend()
	}
	return ""
}

// checkAPIServers finds before the commit what would leave an apiserver without its data after it.
func (p *planner) checkAPIServers(o *proposal) {
	to := p.backendAfter(o.Operation)
	for _, r := range p.reports {
		switch s := r.APIServer; {
		case s == nil || s.Override || to == "":
		case s.Problem != "":
			o.block(cluster.CodeAPIServerManifest,
				fmt.Sprintf("on %s, kube-apiserver's manifest could not be patched: %s", r.Name, s.Problem))
		case to == cluster.Etcd3 && len(s.Behind) > 0:
			o.block(cluster.CodeAPIServerOverrideBehind,
				fmt.Sprintf("kube-apiserver has one storage backend for all its etcd clusters, and on %s %s: "+
					"switch that cluster over first, and this one follows", r.Name, s.Behind[0]))
		}
	}
}

// ManifestEdit is what an operation does to one master's kube-apiserver manifest.
type ManifestEdit struct {
	Member   cluster.Name `json:"member"`
	Manifest string       `json:"manifest"`
	cluster.Edit
}

// foreseeAPIServers adds the manifests' edits, and the pairings of versions that cannot work.
func (p *planner) foreseeAPIServers(f *Forecast, op cluster.Operation) {
	to, notes := p.backendAfter(op), sentences(f.Notes)
	var unpatched []cluster.Name
	for _, name := range where(p.members(), p.present) {
		s := p.report(name).APIServer
		if s == nil {
			unpatched = append(unpatched, name)
			continue
		}
		notes.add(s.Override && to != "" && to != s.Uses(),
			"kube-apiserver on %s cannot write here from the commit until its main cluster is on %s too", name, to)
		if edit, ok := s.Edits[to]; ok {
			f.Manifests = append(f.Manifests, ManifestEdit{name, s.Manifest, edit})
		}
		notes.add(op.To.IsV2() && s.Release.AtLeast(1, 13),
			"Kubernetes %s on %s cannot work with etcd %s: it lost the etcd2 backend in 1.13", s.Release, name, op.To)
		notes.add(to == cluster.Etcd3 && !s.Release.IsZero() && !s.Release.AtLeast(1, 6),
			"Kubernetes %s on %s cannot work with etcd3, which it supports from 1.6: upgrade Kubernetes first", s.Release, name)
	}
	if len(f.Manifests) > 0 {
		f.WriteGap += "; Kubernetes' API is then away until kubelet has restarted kube-apiserver, which it may take 20 s to begin"
	}
	if to != "" {
		notes.add(len(unpatched) > 0, "%s no --apiserver-manifest: if this is Kubernetes' main cluster, "+
			"restart kube-apiserver there with --storage-backend=%s after the commit",
			verb(unpatched, "has", "have"), to)
		notes.add(true, "with kops, change etcd's version in the cluster spec as well, or a new master gets the old backend")
	}
	f.Notes = notes
}

// HasOldClients reports whether the apiservers are of a release that still speaks etcd2. If no release is known, it goes
// by whether the cluster came from etcd2. The gRPC client of those releases can hang for minutes after a server that
// shuts down sends HTTP/2's GOAWAY, whereas it dials again at once if the connection just ends.
func HasOldClients(v *cluster.View) bool {
	known := false
	for _, r := range newPlanner(v).reports {
		if r.APIServer == nil || r.APIServer.Release.IsZero() {
			continue
		}
		if !r.APIServer.Release.AtLeast(1, 13) {
			return true
		}
		known = true
	}
	r := v.Local.Record
	return !known && r != nil && r.Previous != nil && previousAPI(r.Previous) == cluster.V2
}

// startingAPIServers returns the masters whose kube-apiserver is restarting with another backend, or is about to.
// An apiserver whose etcd member restarts while it is starting takes longer, or gives up.
func (p *planner) startingAPIServers() []cluster.Name {
	return where(p.names(), func(name cluster.Name) bool {
		s := p.report(name).APIServer
		return s != nil && (s.Starting || s.Problem == "" && Backend(*p.View, *s) != "")
	})
}

func (p *planner) apiServerWarnings() (w problems) {
	for _, r := range p.reports {
		if s := r.APIServer; s != nil {
			w.add(s.Problem != "", cluster.CodeAPIServerManifest, r.Name, "%s: %s", r.Name, s.Problem)
			w.add(s.Saved != "" && !s.Healthy, cluster.CodeAPIServerDown, r.Name,
				"%s: kube-apiserver has not come up since it was set to %s; its manifest from before is in %s", r.Name, s.Backend, s.Saved)
		}
	}
	split, _ := p.splitBackends()
	w.add(split != "", cluster.CodeAPIServerBackendSplit, "", "%s", split)
	return w
}
