package pki

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestARotationOfKubeadmsSoleCA(t *testing.T) {
	dir, leaves := t.TempDir(), t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	must(t, createCA(dir, soleCAs[0], "etcd-ca"))
	oldCA, err := readFile(in("ca.crt"), parseCertificates)
	must(t, err)
	k, err := NewKeeper(dir, leaves, identity, time.Hour)
	must(t, err)
	oldGossip := k.state.GossipKeys[0]
	for _, want := range []bool{true, false} {
		if created, err := InitNext(dir); created != want || err != nil {
			t.Fatalf("made new CAs: %v, %v", created, err)
		}
	}
	newCA, err := readFile(in("next/ca.crt"), parseCertificates)
	must(t, err)
	state, err := k.Refresh(time.Now())
	must(t, err)
	r := cluster.Rotation{From: state.CAs.Own, To: state.CAs.Next}

	check := func(step cluster.RotationStep, signer []*x509.Certificate, trusted int) {
		t.Helper()
		r.Step = step
		k.Follow(nil, r)
		state, err := k.Refresh(time.Now())
		must(t, err)
		bundle, _ := readFile(k.files.PeerCA, parseCertificates)
		switch signsOld := signer[0] == oldCA[0]; {
		case state.CAs.Follows != r || len(bundle) != trusted || len(state.GossipKeys) != trusted:
			t.Fatalf("at %s: %d CAs, %d keys for gossip, %+v", step, len(bundle), len(state.GossipKeys), state.CAs)
		case !readLeaf(k.files.PeerCert, k.files.PeerKey).acceptedBy(signer) || bytes.Equal(state.GossipKeys[0], oldGossip) != signsOld:
			t.Fatalf("at %s, the wrong CA signs", step)
		case !readLeaf(k.files.ServerCert, k.files.ServerKey).acceptedBy(oldCA):
			t.Fatalf("at %s, a client that trusts only the old CA is shut out", step)
		}
	}
	refuses := func(saying string) {
		t.Helper()
		before := k.state.Trust
		if state, err := k.Refresh(time.Now()); err == nil || !strings.Contains(err.Error(), saying) || state.Trust != before {
			t.Fatalf("got %v, want %q and the same trust as before", err, saying)
		}
	}
	check(cluster.TrustBoth, oldCA, 2)
	out := t.TempDir()
	must(t, IssueClient(dir, "api", out))
	client := readLeaf(filepath.Join(out, "client.crt"), filepath.Join(out, "client.key"))
	if _, old := k.state.NameOfOld(client.forTLS().Certificate); old || !client.acceptedBy(oldCA) || !client.acceptedBy(newCA) {
		t.Fatal("a client's new certificate must be new, and do for either CA")
	}
	if name, old := k.state.NameOfOld(k.agent.Load().forTLS().Certificate); !old || name != agentUser {
		t.Fatalf("a certificate from the old CA gave %q, %v", name, old)
	}
	must(t, os.Rename(in("next"), in("aside")))
	refuses("lacks the CAs")
	must(t, os.Rename(in("aside"), in("next")))
	check(cluster.SignNew, newCA, 2)
	check(cluster.DropOld, newCA, 1)
	must(t, os.Rename(in("next/ca.key"), in("key"))) // as when moving the files is cut short
	refuses("but not its key")
	must(t, os.Rename(in("key"), in("next/ca.key")))
	must(t, os.Rename(in("next"), in("aside"))) // as on a master that is made from an old image
	refuses("lacks the CAs")
	for _, file := range []string{"ca.crt", "ca.key"} {
		must(t, os.Rename(in("aside/"+file), in(file)))
	}
	check(cluster.DropOld, newCA, 1)
	r.Step = cluster.TrustBoth
	k.Follow(nil, r)
	refuses("the old CAs are gone")
}
