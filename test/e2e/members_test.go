package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
)

func membersAt(s cluster.Status, version string) (names []cluster.Name) {
	for _, m := range s.Members {
		if m.Version.String() == version && m.Healthy {
			names = append(names, m.Name)
		}
	}
	return names
}

func TestAnOperatorPacesAnUpgrade(t *testing.T) {
	const from = "3.6.17"
	slow(t)
	w := formed(t, 3, from)
	data, writer := w.load(cluster.V3, 200), w.write(cluster.V3)
	w.run("backup", "now")
	rehearsal := decoded[plan.Forecast](w, "plan", "--rehearse", "--version", linked).Rehearsal
	equal(t, "the rehearsed version", rehearsal.Version.String(), linked)
	equal(t, "having served every key", rehearsal.Keys >= int64(len(data)), true)
	w.refused("the rehearsal failed: neither etcd 3.6.99", "plan", "--rehearse", "--version", "3.6.99")

	// It waits for the window.
	day := time.Now().UTC().AddDate(0, 0, 3)
	w.put("control/settings.yaml", fmt.Sprintf(`rollout: {window: "%s 02:00-05:00 UTC"}`, day.Format("Mon")))
	w.run("wait")
	w.run("set-version", linked, "--no-wait")
	s := w.becomes(cluster.Working, cluster.CodeRolloutWindow, day.Format(time.DateOnly)+"T02:00:00Z")
	equal(t, "the members changed outside the window", len(membersAt(s, linked)), 0)

	// A member that crashes in its soak is put back.
	watched := func() cluster.Name {
		s := w.until(func(s cluster.Status) bool {
			return strings.Contains(s.Reason, "watching") && len(membersAt(s, linked)) == 1
		})
		return membersAt(s, linked)[0]
	}
	w.put("control/settings.yaml", "rollout: {soak: 1h, holdAfterFirst: true}")
	must(t, syscall.Kill(w.Agent(watched()).Etcds()[0], syscall.SIGKILL))
	w.becomes(cluster.Blocked, cluster.CodeOperationFailed, "did not stay healthy")
	w.until(func(s cluster.Status) bool { return len(membersAt(s, from)) == 3 })

	// A pause stops the roll, and its soak goes on afterwards.
	w.run("retry", "--no-wait")
	canary := watched()
	w.run("pause")
	w.becomes(cluster.Blocked, cluster.CodePaused)
	w.run("resume")
	equal(t, "the member that is watched after the pause", watched(), canary)

	// It holds after the first member, and repairs go on meanwhile.
	w.put("control/settings.yaml", "rollout: {soak: 1s, holdAfterFirst: true}")
	s = w.becomes(cluster.Blocked, cluster.CodeRolloutHeld, "held after "+string(canary))
	equal(t, "the members changed before the hold", len(membersAt(s, linked)), 1)
	defer w.LeaderMayChange()()
	wiped := w.Agent(membersAt(s, from)[0])
	must(t, wiped.Wipe())
	w.start(wiped)
	w.until(func(s cluster.Status) bool {
		return s.LastOperation.Kind == cluster.Replace && s.Code == cluster.CodeRolloutHeld && len(membersAt(s, from)) == 2
	})
	w.run("resume")
	w.run("wait", "--version", linked)
	w.holds(cluster.V3, data, w.acknowledged(writer))
}

func TestMemberCommands(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data, writer := w.load(cluster.V3, 200), w.write(cluster.V3)
	leader, other := w.leader(), w.follower()
	name := string(other.Name)
	equal(t, "the answer", w.run("member", "can-stop", name), "yes: quorum holds without "+name)
	w.refused("is not a member", "member", "restart", "nobody")

	before := other.Etcds()[0]
	w.run("member", "restart", name)
	equal(t, "the same process after a restart", other.Etcds()[0] == before, false)

	ids := func() (ids []uint64) {
		client, ctx := w.v3()
		list, err := client.MemberList(ctx)
		must(t, err)
		for _, m := range list.Members {
			ids = append(ids, m.ID)
		}
		return ids
	}
	defer w.LeaderMayChange()()
	old := ids()
	w.run("member", "rebuild", string(leader.Name))
	w.run("wait")
	equal(t, "the new members", len(slices.DeleteFunc(ids(), func(id uint64) bool { return slices.Contains(old, id) })), 1)

	// A master that was removed stays out, and the two that are left cannot do without each other.
	w.run("member", "remove", name)
	s := w.becomes(cluster.Degraded, cluster.CodeSpareUnfit, name+" was removed")
	equal(t, "the spares and the removed", fmt.Sprint(s.Spares, s.Removed), "[] ["+name+"]")
	equal(t, "the members", len(ids()), 2)
	for _, command := range []string{"restart", "rebuild", "can-stop"} {
		w.refused("no quorum without "+string(leader.Name), "member", command, string(leader.Name))
	}
	w.run("member", "rebuild", name)
	w.run("wait")

	// With one master down, no other may stop. It comes back with flags of its own.
	await(w, other.Signal(syscall.SIGTERM))
	out, err := w.try("member", "can-stop", string(leader.Name), "--json")
	var verdict plan.StopVerdict
	must(t, json.Unmarshal([]byte(out), &verdict))
	equal(t, "a refusal", err != nil && !verdict.CanStop, true)
	other.Flags = []string{"--etcd-flag", "max-txn-ops=256", "--etcd-flag", "max-txn-opz=256"}
	w.start(other)
	w.warns(cluster.CodeEtcdFlagsDiffer, "--max-txn-ops is 256 on "+name+"; not set on")
	w.warns(cluster.CodeEtcdFlagIgnored, "no etcd here knows max-txn-opz")
	w.holds(cluster.V3, data, w.acknowledged(writer))
}
