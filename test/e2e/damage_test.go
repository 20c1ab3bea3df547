package e2e

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// The tests in this file damage members' databases.

// overwrite changes a member's database file in place, at each place that holds a text.
func (w world) overwrite(a *rig.Agent, text string, change func(file *os.File, at int64) error) {
	w.t.Helper()
	path := w.files(a, "snap/db")[0]
	content, err := os.ReadFile(path)
	file, openErr := os.OpenFile(path, os.O_WRONLY, 0)
	must(w.t, errors.Join(err, openErr))
	defer file.Close()
	equal(w.t, "the presence of "+text, bytes.Contains(content, []byte(text)), true)
	for from := 0; bytes.Contains(content[from:], []byte(text)); from++ {
		from += bytes.Index(content[from:], []byte(text))
		must(w.t, change(file, int64(from)))
	}
}

func (w world) changeAValue(a *rig.Agent) {
	w.overwrite(a, `"object-7"`, func(file *os.File, at int64) error {
		_, err := file.WriteAt([]byte(`"object-?"`), at)
		return err
	})
}

func (w world) zeroAPage(a *rig.Agent) {
	const page = 4096
	w.overwrite(a, `"object-7"`, func(file *os.File, at int64) error {
		_, err := file.WriteAt(make([]byte, page), at/page*page)
		return err
	})
}

func (w world) everyMemberHolds(want rig.Data) {
	w.t.Helper()
	all := w.Agents
	defer func() { w.Agents = all }()
	for _, a := range all {
		w.Agents = []*rig.Agent{a}
		w.holdsExactly(cluster.V3, want)
	}
}

func (w world) raftLeader() *rig.Agent {
	isLeader := func(m cluster.MemberStatus) bool { return m.RaftLeader }
	s := w.until(func(s cluster.Status) bool { return slices.ContainsFunc(s.Members, isLeader) })
	return w.Agent(s.Members[slices.IndexFunc(s.Members, isLeader)].Name)
}

func TestDamageDoesNotSpreadFromRaftsLeader(t *testing.T) {
	w := formed(t, 3, "3.5.36", "--etcd-flag", "experimental-initial-corrupt-check=true")
	w.LeaderMayChange() // one whose member is down gives up the lead
	data, damaged := w.load(cluster.V3, 50), w.raftLeader()
	w.flushEveryMember()
	w.changeAValue(damaged)
	w.restart(w.Agents[(slices.Index(w.Agents, damaged)+1)%3])
	w.finishes(cluster.Replace, time.Time{})
	contains(t, w.run("history"), "rebuilding "+string(damaged.Name))
	w.everyMemberHolds(data)
}

func TestAMemberIsNotRebuiltFromTwoThatDiffer(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data, name := w.load(cluster.V3, 50), w.run("backup", "now")
	w.flushEveryMember()
	w.changeAValue(w.Agents[0])
	must(t, w.Agents[1].Wipe())
	w.start(w.Agents[1])
	w.becomes(cluster.Blocked, cluster.CodeNoMajorityData, "etcd-a and etcd-c")
	w.run("restore", name, "--yes")
	w.everyMemberHolds(data)
}

func TestAMemberWithDamagedPagesIsRebuilt(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.2.21", linked} {
		t.Run(version, func(t *testing.T) {
			slow(t)
			w := formed(t, 3, version)
			data, damaged := w.load(cluster.V3, 200), w.follower()
			w.flushEveryMember()
			await(w, damaged.Signal(syscall.SIGTERM))
			w.zeroAPage(damaged)
			w.start(damaged)
			w.finishes(cluster.Replace, time.Time{})
			w.everyMemberHolds(data)
		})
	}
}

func TestRecoverGoesOnWithoutADamagedSurvivor(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data, a := w.load(cluster.V3, 200), w.Agents[0]
	w.journaled()
	await(w, a.Signal(syscall.SIGTERM))
	w.zeroAPage(a)
	w.start(a)
	contains(t, w.run("recover", "--yes"), "the data on etcd-a is damaged, and was left out")
	w.holdsExactly(cluster.V3, data)
}

func TestARestoreGoesOnWhenThePresentCannotBeBackedUp(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data, name, a := w.load(cluster.V3, 200), w.run("backup", "now"), w.Agents[0]
	damaged := w.files(a, "snap/db")[0]
	w.zeroAPage(a)
	contains(t, w.run("restore", name, "--yes"), "could not be read", "its files stay")
	w.holdsExactly(cluster.V3, data)
	_, err := os.Stat(damaged)
	must(t, err)
}

func TestACorruptAlarmIsNamedAndRepaired(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	data, damaged := w.load(cluster.V3, 50), w.follower()
	w.flushEveryMember()
	w.run("pause")
	w.changeAValue(damaged)
	client, err := etcd.Dial(damaged.URL(), etcd.LinkedVersion, w.TLS)
	must(t, err)
	defer client.Close()
	_, err = etcdserverpb.NewMaintenanceClient(client.V3.ActiveConnection()).Alarm(t.Context(), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_CORRUPT, MemberID: uint64(client.Health(t.Context()).ID),
	})
	must(t, err)
	w.becomes(cluster.Degraded, cluster.CodePaused)
	equal(t, "the severity", w.warns(cluster.CodeCorruptAlarm).Severity, cluster.Critical)
	w.run("resume")
	w.finishes(cluster.Replace, time.Time{})
	w.everyMemberHolds(data)
	w.acknowledged(w.write(cluster.V3))
}

func TestAMemberThatAuthenticationKeepsFromBeingRebuiltSaysSo(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{Insecure: true})
	must(t, w.Form(3, linked))
	wiped := w.follower()
	w.enableAuthentication()
	w.becomes(cluster.Degraded, cluster.CodeAuthDenied)
	must(t, wiped.Wipe())
	w.start(wiped)
	w.becomes(cluster.Blocked, cluster.CodeAuthDenied, string(wiped.Name))
}
