package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// journalPasses waits until the present can be restored to, and returns it.
func (w world) journalPasses() time.Time {
	now := time.Now()
	w.eventually(func() error {
		if spans := decoded[[]cluster.Span](w, "backup", "list", "--spans"); len(spans) == 0 || spans[len(spans)-1].To.Before(now) {
			return fmt.Errorf("the spans are %+v", spans)
		}
		return nil
	})
	return now
}

func TestWritesJustAfterACommitCanBeRestored(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	w.run("restore", w.run("backup", "now"), "--yes")
	backups := slices.DeleteFunc(w.backups(), func(b cluster.Backup) bool { return b.Generation != 2 })
	equal(t, "the number of the new generation's backups", len(backups), 1)
	first := backups[0]
	equal(t, "the reason for the new generation's first backup", first.Why, "first of its generation")
	now := w.journalPasses()
	spans := decoded[[]cluster.Span](w, "backup", "list", "--spans")
	if last := spans[len(spans)-1]; !last.From.Equal(first.Time) || last.To.Before(now) {
		t.Fatalf("the spans are %+v, and the first backup is from %s", spans, first.Time)
	}
	equal(t, "the problems", fmt.Sprint(w.status().Problems), "[]")
}

func TestADiskThatIsPutBackStartsANewTimeline(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	w.put("control/settings.yaml", "journalInterval: 200ms\n")
	a, data, copied := w.Agents[0], w.load(cluster.V3, 5), filepath.Join(w.Dir, "copy")
	etcdDirs := filepath.Join(a.DataDir(), "data")
	more := func(prefix string, n int) rig.Data {
		added := rig.Data{}
		for i := range n {
			key := fmt.Sprint("/registry/", prefix, i)
			added[key] = prefix
			must(t, w.Load(t.Context(), cluster.V3, rig.Data{key: prefix}))
		}
		return added
	}
	await(w, a.Signal(syscall.SIGTERM))
	must(t, os.CopyFS(copied, os.DirFS(etcdDirs)))
	w.start(a)
	w.run("wait")
	more("abandoned", 20)
	w.journalPasses()
	await(w, a.Signal(syscall.SIGTERM))
	must(t, errors.Join(os.RemoveAll(etcdDirs), os.Rename(copied, etcdDirs)))
	w.start(a)
	w.becomes(cluster.Blocked, cluster.CodeDisksRewound)
	w.run("accept", "--yes")
	w.warns(cluster.CodeJournalGap, "older copy")
	maps.Copy(data, more("kept", 30))
	w.journalPasses() // the journal dates a write by when it sees it, which is a moment after its answer
	w.run("restore", "--to-time", cluster.FineStamp(w.journalPasses().Add(time.Millisecond)), "--yes")
	w.holdsExactly(cluster.V3, data)
}

func TestADivergedMembersBackupIsNotTheLatest(t *testing.T) {
	slow(t)
	w := formed(t, 3, linked)
	w.put("control/settings.yaml", "compareInterval: 0s\n")
	data := w.load(cluster.V3, 20)
	w.run("backup", "now")
	w.flushEveryMember()
	odd := w.Agents[0]
	if odd == w.leader() {
		odd = w.Agents[1]
	}
	await(w, odd.Signal(syscall.SIGTERM))
	path := w.files(odd, "snap/db")[0]
	content, err := os.ReadFile(path)
	must(t, errors.Join(err, os.WriteFile(path, bytes.ReplaceAll(content, []byte(`"object-7"`), []byte(`"object-?"`)), 0o600)))
	w.start(odd)
	w.run("wait")
	w.restart(w.leader()) // of those who stay, the lowest name takes over
	w.run("wait")
	equal(t, "the leader", w.leader().Name, odd.Name)
	bad := w.run("backup", "now")
	defer w.LeaderMayChange()() // it may resign while its own member is rebuilt
	w.put("control/settings.yaml", "compareInterval: 1s\n")
	w.finishes(cluster.Replace, time.Time{})
	w.refused("later found to differ", "backup", "verify", bad)
	w.run("restore", "latest", "--yes")
	w.holdsExactly(cluster.V3, data)
}

func TestWhatARestoreUndidComesBackOnlyByName(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	good, a := w.run("backup", "now"), w.Agents[0]
	accident := w.load(cluster.V3, 5)
	w.run("restore", good, "--yes")
	must(t, a.Wipe())
	var before cluster.BackupName
	for _, b := range w.backups() {
		if b.Generation == 1 {
			before = b.Name
			continue
		}
		w.put(string(b.Name)+"/etcd.backup.gz", "rot")
		w.put(string(b.Name)+"/_pilot.bad", "it is damaged\n")
	}
	w.start(a)
	w.becomes(cluster.Blocked, cluster.CodeDisksBlank)
	w.refused("generation 2 has no backup that can be used", "recover", "--yes")
	w.refused("may hold what a restore undid", "restore", "latest", "--yes")
	w.run("restore", string(before), "--yes")
	w.holdsExactly(cluster.V3, accident)
}

func TestRecoverFindsBackupsThatWereJustPutBack(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	data, a := w.load(cluster.V3, 5), w.Agents[0]
	name, files := w.run("backup", "now"), map[string]string{}
	must(t, a.Wipe())
	for _, key := range w.keys(name) {
		files[key] = w.get(key)
	}
	w.remove("2")
	w.start(a)
	w.becomes(cluster.Down, cluster.CodeNothingToRecover)
	w.refused("the store has no backup: bring back either", "recover", "--yes")
	equal(t, "the last operation", w.status().LastOperation.Kind, cluster.Form)
	for key, content := range files {
		w.put(key, content)
	}
	w.run("recover", "--yes")
	w.holdsExactly(cluster.V3, data)
}

func TestNoRevisionIsServedTwiceIfOnlyAnEndedGenerationsBackupIsLeft(t *testing.T) {
	slow(t)
	w := formed(t, 1, linked)
	revision := func() int64 {
		client, ctx := w.v3()
		reply, err := client.Get(ctx, "any")
		must(t, err)
		return reply.Header.Revision
	}
	w.run("restore", w.run("backup", "now"), "--yes")
	w.load(cluster.V3, 5)
	served, a := revision(), w.Agents[0]
	must(t, a.Wipe())
	for _, b := range w.backups() {
		if !cluster.IsLastState(b.Name) {
			w.remove(string(b.Name))
		}
	}
	w.remove("pilot/")
	w.start(a)
	w.becomes(cluster.Blocked, cluster.CodeEarlierBackups)
	w.run("restore", "latest", "--yes")
	if now := revision(); now <= served {
		t.Errorf("the revision is %d, and %d had been served", now, served)
	}
}

func TestMistypedFirstSettingsSendNothingInPlain(t *testing.T) {
	slow(t)
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	w, settings := empty(t, rig.Options{}), "ageRecipients: ["+identity.Recipient().String()+"]\n"
	w.put("control/settings.yaml", settings+"retenton: {}\n")
	w.run("init", "--members", "1", "--version", linked)
	w.start(w.add())
	w.becomes(cluster.Degraded, cluster.CodeBackupsNeedSettings, "retenton")
	equal(t, "the severity", w.warns(cluster.CodeBackupsNeedSettings).Severity, cluster.Critical)
	w.load(cluster.V3, 5)
	w.refused("no backup is taken or removed", "backup", "now")
	equal(t, "the number of backups and segments", len(w.keys("2"))+len(w.keys("pilot/journal/")), 0)

	w.put("control/settings.yaml", settings)
	name := newest(w.until(func(s cluster.Status) bool { return s.Phase == cluster.Ready && s.LastBackup != nil })).Name
	equal(t, "being encrypted", strings.HasPrefix(w.get(string(name)+"/etcd.backup.gz"), "age-encryption.org/"), true)

	w.put("control/etcd-cluster-spec", `{"memberCount": 1, "etcdVersion": "`+linked+`", "etcdVerison": "3.1.12"}`)
	w.warns(cluster.CodeSpecUnknownKeys, "etcdVerison")
}
