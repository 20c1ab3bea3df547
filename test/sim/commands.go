package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	objects "github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// askAside is one of the things that change neither the version nor the size, and must lose no write.
func (w *world) askAside() {
	s := &w.store
	switch w.rng.IntN(9) {
	case 0:
		w.request(cluster.Request{Kind: cluster.AskCalicoConvert, Calico: cluster.CalicoOptions{Drain: 2 * time.Second}})
		w.runUntil(w.within(20*time.Second), never)
		w.request(cluster.Request{Kind: pick(w, cluster.AskCalicoComplete, cluster.AskCalicoAbort)})
	case 1:
		undelete := cluster.UndeleteOptions{Scope: cluster.Scope{Prefix: "/other"}, ToTime: epoch}
		w.request(pick(w, cluster.Request{Kind: cluster.AskMoveV2, Prefix: "/other"}, cluster.Request{Kind: cluster.AskDropV2, Prefix: "/other"},
			cluster.Request{Kind: cluster.AskUndeletePlan, Undelete: undelete}, cluster.Request{Kind: cluster.AskUndelete, Undelete: undelete}))
	case 2:
		w.request(cluster.Request{Kind: pick(w, cluster.AskSurvey, cluster.AskCalicoPlan, cluster.AskSwitchover, cluster.AskRetry,
			cluster.AskAccept, cluster.AskRehearsal)})
	case 3:
		w.request(cluster.Request{Kind: cluster.AskPause})
		w.tally["pauses"]++
	case 4:
		w.request(cluster.Request{Kind: "of-a-later-release"})
	case 5: // an old command of etcd-manager's, which nobody has confirmed
		command := fmt.Appendf(nil, `{"timestamp": %d, "restoreBackup": {"backup": "2029-01-01T00:00:00Z-000001"}}`,
			epoch.AddDate(-1, 0, 0).UnixNano())
		s.set("control/2029-01-01T00:00:00Z-000000/_command.json", command)
	case 6, 7:
		w.changeFlags()
	default:
		w.mistype(pick(w, control.VersionKey, control.SpecKey, settingsKey))
	}
}

// badFlags keep every etcd from starting.
const badFlags cluster.FlagSet = "snapshot-count=many\n"

// changeFlags sets etcdFlags, perhaps after a mistake.
func (w *world) changeFlags() {
	if w.oneIn(2) {
		w.setSnapshotCount("many")
		w.runUntil(w.within(40*time.Second), never)
	}
	w.setSnapshotCount(w.newID())
	w.tally["flags changed"]++
}

func (w *world) setSnapshotCount(count string) {
	s := &w.store
	others, _, _ := strings.Cut(string(s.objects[settingsKey].body), "\netcdFlags")
	w.tell("operator", "sets snapshot-count to "+count)
	s.set(settingsKey, []byte(others+"\netcdFlags: {snapshot-count: "+count+"}"))
}

// mistype spoils a control file for a while.
func (w *world) mistype(key objects.Key) {
	s := &w.store
	was := s.objects[key].body
	w.tell("operator", "mistypes "+string(key))
	w.tally["mistyped control files"]++
	s.set(key, []byte("{replaceAfer: 3.x"))
	w.runUntil(w.within(20*time.Second), never)
	s.set(key, was)
}

// mustForesee runs "plan" on the last published view, as an operator would before a change. It must have something to say.
func (w *world) mustForesee(version cluster.Version) {
	v := w.store.view
	if v == nil || v.Local.Record == nil {
		return
	}
	f := plan.Foresee(*v, version)
	if f.Summary == "" || f.Kind != "" && len(f.Blockers) == 0 && len(f.Steps) == 0 {
		w.fail("the plan for %s is empty: %+v", version, f)
	}
}
