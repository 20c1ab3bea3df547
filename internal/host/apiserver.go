package host

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
)

const (
	// kubeletNotices is longer than kubelet's rescan. Until then an apiserver that answers may be the old one.
	kubeletNotices = 25 * time.Second
	// apiServerStartsWithin also leaves room for the old pod's grace period, and for the start itself.
	apiServerStartsWithin = 3 * time.Minute
	// overrideGrace covers the restart of another cluster's member.
	overrideGrace = 10 * time.Second
)

// apiServerTender follows this master's kube-apiserver, and keeps its backend in step.
type apiServerTender struct {
	manifest *kube.APIServer
	// backend is the storage backend in the manifest, and changed is when that last changed. stopped is true once the
	// apiserver has been seen down since then, so that one that answers must be the new one.
	backend cluster.Backend
	changed time.Time
	stopped bool
	// wasHealthy is true once the apiserver has been seen healthy. Nothing waits for one that has never been.
	wasHealthy bool
	// saved is the manifest from before a patch, until the apiserver is healthy again.
	saved    string
	servedV3 map[string]time.Time
}

// tendAPIServer reports on kube-apiserver, and sets its storage backend if --apiserver-manifest is given and this is its
// main cluster. The agent of a cluster in --etcd-servers-overrides only watches, since its restarts and rollbacks affect
// the apiserver too. Without the flag, that agent looks for the manifest beside the one that it adopted.
func (a *agent) tendAPIServer(ctx context.Context, v cluster.View) *cluster.APIServer {
	t, named := &a.apiServer, a.config.APIServerManifest != ""
	report := &cluster.APIServer{Manifest: a.config.APIServerManifest}
	if !named {
		report.Manifest = kube.FindAPIServer(filepath.Dir(a.config.AdoptManifest))
	}
	err := t.read(report)
	switch {
	case err == nil && t.manifest.IsOverride(v.Self.Real.Client):
		report.Override, report.Edits = true, nil
		t.probe(ctx, a.self.Address, report)
		return report
	case !named:
		return nil
	case err == nil:
		err = a.setBackend(v, report)
	}
	report.Problem = problem(err)
	if t.manifest != nil {
		t.probe(ctx, a.self.Address, report)
		t.askOverrides(ctx, v, report)
	}
	return report
}

func (a *agent) setBackend(v cluster.View, report *cluster.APIServer) error {
	t, to := &a.apiServer, plan.Backend(v, *report)
	if err := t.manifest.CheckWritable(); err != nil || to == "" || !v.Looked {
		return err
	}
	saved, err := t.manifest.SetBackend(to, a.state.saved())
	if err != nil {
		return err
	}
	a.log.Info("set kube-apiserver's storage backend to "+string(to), "manifest", report.Manifest, "saved", saved)
	t.saved = saved
	return t.read(report)
}

func (t *apiServerTender) read(report *cluster.APIServer) (err error) {
	t.manifest, err = kube.ReadAPIServer(report.Manifest, t.manifest)
	if err != nil {
		return err
	}
	report.Release, report.Backend, report.Edits = t.manifest.Release, t.manifest.Backend, t.manifest.Edits
	if t.backend != "" && t.backend != report.Uses() {
		t.changed, t.stopped = time.Now(), false
	}
	t.backend = report.Uses()
	return nil
}

func (t *apiServerTender) probe(ctx context.Context, address netip.Addr, report *cluster.APIServer) {
	liveness := kube.Probe(ctx, t.manifest.HealthURL(address))
	t.stopped = t.stopped || liveness == kube.Stopped
	report.Healthy = liveness == kube.Healthy && (t.stopped || time.Since(t.changed) > kubeletNotices)
	if report.Healthy {
		t.saved, t.changed, t.wasHealthy = "", time.Time{}, true
	}
	report.Saved, report.Starting = t.saved, t.wasHealthy && time.Since(t.changed) < apiServerStartsWithin
}

func (t *apiServerTender) askOverrides(ctx context.Context, v cluster.View, report *cluster.APIServer) {
	for _, endpoint := range t.manifest.Overrides {
		keyspaces, err := t.manifest.AskOverride(ctx, endpoint)
		if keyspaces.Needs != "" {
			report.Overrides = append(report.Overrides, keyspaces.Override)
		}
		err = cmp.Or(err, keyspaces.NotInV3())
		switch {
		case err == nil:
			t.servedV3[endpoint] = time.Now()
		case errors.Is(err, kube.ErrNoAnswer) && time.Since(t.servedV3[endpoint]) <= overrideGrace:
		case plan.MaySwitch(v):
			report.Behind = append(report.Behind, err.Error())
		}
	}
}
