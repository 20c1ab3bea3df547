package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

// writeCA makes an ECDSA CA, as another tool would.
func writeCA(t *testing.T, dir string, name caName, life time.Duration) []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: string(name)}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(life),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	cert := encodeCertificates(&x509.Certificate{Raw: der})
	encoded, err := encodeKey(key)
	must(t, errors.Join(err, os.WriteFile(name.certPath(dir), cert, 0o600), os.WriteFile(name.keyPath(dir), encoded, 0o600)))
	return cert
}

func foreignDir(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range allCAs {
		writeCA(t, dir, name, 1000*time.Hour)
	}
	return dir
}

var identity = Identity{Name: "a", Address: netip.MustParseAddr("10.0.0.1")}

func TestInitNeverOverwrites(t *testing.T) {
	dir := t.TempDir()
	theirs := writeCA(t, dir, clientsCA, time.Hour)
	for _, want := range []int{4, 0} {
		if created, err := Init(dir); err != nil || len(created) != want {
			t.Fatalf("made %v, %v; want %d files", created, err, want)
		}
	}
	if now, _ := os.ReadFile(clientsCA.certPath(dir)); !bytes.Equal(now, theirs) {
		t.Fatal("a CA was overwritten")
	}
	must(t, os.Remove(peersCA.keyPath(dir)))
	if _, err := Init(dir); err == nil {
		t.Fatal("half a CA was accepted")
	}
}

func TestLeavesFollowTimeAddressAndTrust(t *testing.T) {
	dir, leaves, now := foreignDir(t), t.TempDir(), time.Now()
	k, err := NewKeeper(dir, leaves, identity, time.Hour)
	must(t, err)
	refresh := func(k *Keeper, after time.Duration) State {
		state, err := k.Refresh(now.Add(after))
		must(t, err)
		return state
	}
	first := refresh(k, 0)
	if !reflect.DeepEqual(refresh(k, 20*time.Minute), first) || refresh(k, 31*time.Minute).Leaf == first.Leaf {
		t.Error("a certificate must be renewed half way, and not before")
	}
	moved, err := NewKeeper(dir, leaves, Identity{Name: "a", Address: netip.MustParseAddr("10.0.0.2")}, time.Hour)
	must(t, err)
	must(t, readLeaf(moved.Files().PeerCert, moved.Files().PeerKey).cert.VerifyHostname("10.0.0.2"))

	// A bundle from Windows, in which the one that signs comes last.
	signer, _ := os.ReadFile(peersCA.certPath(dir))
	bundle := "\ufeff" + strings.ReplaceAll(string(writeCA(t, t.TempDir(), peersCA, time.Hour))+string(signer), "\n", "\r\n")
	before := refresh(moved, 0)
	must(t, os.WriteFile(peersCA.certPath(dir), []byte(bundle), 0o600))
	if after := refresh(moved, 0); after.Trust == before.Trust || after.Leaf != before.Leaf {
		t.Error("a wider bundle must change the trust, and not the leaves")
	}
}

func TestBadCAsAreExplained(t *testing.T) {
	copyFile := func(from, to string) {
		content, err := os.ReadFile(from)
		must(t, errors.Join(err, os.WriteFile(to, content, 0o600)))
	}
	for saying, damage := range map[string]func(dir string){
		"pki init":  func(dir string) { must(t, os.Remove(peersCA.keyPath(dir))) },
		"expired":   func(dir string) { writeCA(t, dir, peersCA, -time.Minute) },
		"matches":   func(dir string) { copyFile(managerCA.keyPath(dir), peersCA.keyPath(dir)) },
		"cut short": func(dir string) { must(t, os.Truncate(peersCA.certPath(dir), 100)) },
		"would open the peer port": func(dir string) {
			copyFile(clientsCA.keyPath(dir), peersCA.keyPath(dir))
			copyFile(clientsCA.certPath(dir), peersCA.certPath(dir))
		},
	} {
		dir := foreignDir(t)
		damage(dir)
		if _, err := NewKeeper(dir, t.TempDir(), identity, time.Hour); err == nil || !strings.Contains(err.Error(), saying) {
			t.Errorf("got %v, want %q", err, saying)
		}
	}
}

func TestClientFilesReplaceOnlyTheirOwn(t *testing.T) {
	dir, out := foreignDir(t), filepath.Join(t.TempDir(), "new")
	must(t, errors.Join(IssueClient(dir, "one", out), IssueClient(dir, "two", out)))
	if IssueClient(foreignDir(t), "three", out) == nil || IssueClient(dir, "four", dir) == nil {
		t.Fatal("another cluster's files were replaced, or a client's were put beside the CAs")
	}
}

func FuzzPEM(f *testing.F) {
	f.Add([]byte("-----BEGIN EC PRIVATE KEY-----\nc2VjcmV0\n-----END EC PRIVATE KEY-----\n"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		certs, certErr := parseCertificates(raw)
		keys, keyErr := parseKeys(raw)
		if (len(certs) == 0) == (certErr == nil) || (len(keys) == 0) == (keyErr == nil) {
			t.Fatal("a file must hold something, or be refused")
		}
	})
}

// Before 3.2, etcd keeps the certificates that it was restarted with until Leaf next changes.
func TestBothCertificatesAreRenewedTogether(t *testing.T) {
	k, err := NewKeeper(foreignDir(t), t.TempDir(), Identity{Name: "a", Address: netip.MustParseAddr("10.0.0.1")}, 100*time.Minute)
	must(t, err)
	now := time.Now()
	_, err = k.Refresh(now)
	must(t, err)
	k.Follow([]string{"10.0.0.2"}, cluster.Rotation{})
	first, err := k.Refresh(now.Add(10 * time.Minute))
	must(t, err)
	renewed, err := k.Refresh(now.Add(51 * time.Minute))
	must(t, err)
	if renewed.Leaf == first.Leaf || renewed.LeafExpiry.Sub(now) < 150*time.Minute {
		t.Fatalf("after the renewal, a certificate ends in %s", renewed.LeafExpiry.Sub(now))
	}
}
