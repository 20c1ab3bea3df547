package agent

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
)

const (
	// kubeletNotices is longer than kubelet's rescan. Until then an apiserver that answers may be the old one.
	kubeletNotices = 25 * time.Second
	// overrideGrace covers the restart of another cluster's member.
	overrideGrace = 10 * time.Second
)

// tender keeps this master's kube-apiserver in step. Only one round at a time touches it.
type tender struct {
	manifest *kube.APIServer
	// saved is the manifest from before the patch at patched, and wentDown says that the apiserver has since.
	saved    string
	patched  time.Time
	wentDown bool
	servedV3 map[string]time.Time
}

// apiServerKeeper is the loop's part of that.
type apiServerKeeper struct {
	tender          tender
	tending         routine
	tendedCommitted cluster.GenerationID
}

func (a *agent) keepAPIServer() {
	if a.config.APIServerManifest == "" {
		return
	}
	period := 2 * time.Second
	if a.view.Self.APIServer.Saved != "" {
		period = 250 * time.Millisecond
	}
	if committed := a.view.Self.Saved.Committed; committed != a.tendedCommitted {
		a.tendedCommitted, a.tending.began = committed, time.Time{}
	}
	a.every(&a.tending, period, a.apiServerRound)
}

func (a *agent) apiServerRound() work {
	v, t := a.view, &a.tender
	return func(ctx context.Context) func() {
		report := cluster.APIServer{Manifest: a.config.APIServerManifest}
		err := t.read(&report)
		if to := plan.Backend(v, report); err == nil && to != "" && v.Looked {
			var saved string
			if saved, err = t.manifest.SetBackend(to, a.home.saved()); err == nil {
				a.log.Info("set kube-apiserver's storage backend to "+string(to), "manifest", report.Manifest, "saved", saved)
				t.saved, t.patched, t.wentDown = saved, time.Now(), false
				err = t.read(&report)
			}
		}
		if report.Problem = text(err); t.manifest != nil {
			t.probe(ctx, v, &report)
		}
		return func() { a.view.Self.APIServer = &report }
	}
}

func (t *tender) read(report *cluster.APIServer) (err error) {
	if t.manifest, err = kube.ReadAPIServer(report.Manifest, t.manifest); err == nil {
		report.Release, report.Backend, report.Edits = t.manifest.Release, t.manifest.Backend, t.manifest.Edits
	}
	return err
}

func (t *tender) probe(ctx context.Context, v cluster.View, report *cluster.APIServer) {
	answers := kube.Healthy(ctx, t.manifest.HealthURL(v.Self.Address))
	t.wentDown = t.wentDown || !answers
	if report.Healthy = answers && (t.wentDown || time.Since(t.patched) > kubeletNotices); report.Healthy {
		t.saved = ""
	}
	if report.Saved = t.saved; !plan.MaySwitch(v) {
		return
	}
	for _, endpoint := range t.manifest.Overrides {
		switch err := t.manifest.ServesV3(ctx, endpoint); {
		case err == nil:
			t.servedV3[endpoint] = time.Now()
		case !errors.Is(err, kube.ErrNoAnswer) || time.Since(t.servedV3[endpoint]) > overrideGrace:
			report.Behind = append(report.Behind, err.Error())
		}
	}
}
