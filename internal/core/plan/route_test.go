package plan

import (
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestRoutesKeepToEtcdsUpgradeGuides(t *testing.T) {
	for _, c := range []struct {
		from, to string
		auth     bool
		want     string
	}{
		{"3.5.26", "3.6.17", false, "3.5.36 3.6.17"},
		{"3.5.32", "3.6.17", false, "3.6.17"},
		{"3.6.10", "3.7.4", false, "3.6.17 3.7.4"},
		{"3.6.11", "3.7.4", false, "3.7.4"},
		{"3.2.21", "3.3.15", false, "3.3.15"},
		{"3.2.21", "3.3.15", true, "3.2.31 3.3.15"},
		{"3.2.32", "3.4.16", true, "3.3.17 3.4.16"},
		{"3.4.16", "3.5.36", false, "3.5.36"},
		{"3.4.16", "3.5.36", true, "a new generation"},
		{"3.3.15", "3.7.4", true, "a new generation"},
	} {
		v := steady(c.from)
		u := v.Peers[0].Instances.Get("u-g1-t1")
		u.Auth = c.auth
		v.Peers[0].Instances.Set("u-g1-t1", u)
		var got []string
		for _, step := range Foresee(*v, version(c.to)).Steps {
			if step.Stage == cluster.StageRoll {
				got = append(got, step.Version.String())
			}
			if step.Stage == cluster.StageCommit {
				got = append(got, "a new generation")
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAnInstalledPatchBelowTheFloorIsNoWaypoint(t *testing.T) {
	v := steady("3.5.36")
	v.Self.Versions = cluster.Versions{version("3.6.4")}
	if steps := Foresee(*v, version("3.7.4")).Steps; steps[0].Version != version("3.6.17") {
		t.Errorf("got %+v", steps)
	}
}
