package sim

import (
	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// rolloutSettings paces the changes of one history in eight. The window opens a minute after the history begins.
func (w *world) rolloutSettings() string {
	if !w.oneIn(8) {
		return ""
	}
	w.tally["paced rollouts"]++
	return "rollout: " + pick(w, "{soak: 6s}", "{soak: 6s}", "{holdAfterFirst: true}", "{soak: 3s, holdAfterFirst: true}",
		`{window: "00:01-23:00 UTC"}`)
}

// askAboutMember may name any master, so some of these requests are refused.
func (w *world) askAboutMember() {
	kind := pick(w, cluster.AskMemberRestart, cluster.AskMemberRebuild, cluster.AskMemberRebuild, cluster.AskMemberRemove, cluster.AskEject)
	request := cluster.Request{Kind: kind}
	if kind != cluster.AskEject {
		request.Member = pick(w, w.masters...).node.Name
	}
	w.request(request)
}
