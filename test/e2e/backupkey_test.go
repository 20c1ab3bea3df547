package e2e

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// The steps are those of docs/security.md.
func TestTheBackupKeyIsChanged(t *testing.T) {
	slow(t)
	w := empty(t, rig.Options{})
	w.LeaderMayChange() // a reload is a new run of the agent
	newKey := func(name string) (file string, public string) {
		key, err := age.GenerateX25519Identity()
		must(t, err)
		return w.writeFile(filepath.Join(w.Dir, name), key.String()+"\n"), key.Recipient().String()
	}
	encryptTo := func(public string) {
		w.put("control/settings.yaml", "journalInterval: 200ms\nageRecipients: ["+public+"]\n")
	}
	oldFile, oldPublic := newKey("old.key")
	newFile, newPublic := newKey("new.key")
	held := w.writeFile(filepath.Join(w.Dir, "backup.key"), w.readFile(oldFile))
	a := w.add("--age-identity", held)
	hold := func(keys string) {
		w.writeFile(held, keys)
		w.replaceChild(a, func() { a.Signal(syscall.SIGHUP) })
		w.run("wait")
	}
	encryptTo(oldPublic)
	must(t, w.Form(1, linked))
	early := w.loadUnder(cluster.V3, "/early", 5)
	before := w.run("backup", "now")

	hold(w.readFile(oldFile) + w.readFile(newFile))
	encryptTo(newPublic)
	w.run("wait")
	between := w.loadUnder(cluster.V3, "/between", 5)
	w.journaled()
	moment := time.Now()
	w.journaled()
	w.loadUnder(cluster.V3, "/late", 5)
	after := w.run("backup", "now")
	w.run("backup", "verify", after, "--age-identity", newFile)
	w.refused("no key here opens it", "backup", "verify", after, "--age-identity", oldFile)
	w.refused("no key here opens it", "backup", "verify", before, "--age-identity", newFile)

	// This takes a backup under the old key, and the journal under the new.
	w.run("restore", "--to-time", moment.Format(time.RFC3339Nano), "--yes", "--age-identity", held)
	w.holds(cluster.V3, early, between)
	equal(t, "the number of keys", len(w.read(cluster.V3)), len(early)+len(between))

	hold(w.readFile(newFile))
	w.run("backup", "now")
	w.refused("no key here opens it", "restore", before, "--yes")
	w.run("backup", "verify", before, "--age-identity", oldFile) // it is not marked as damaged for that
	w.holds(cluster.V3, early, between)
}
