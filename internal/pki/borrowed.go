package pki

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"
)

// Source is where a member's certificates come from.
type Source interface {
	Files() Files
	// Refresh reads the certificates again. If this source issues them, it also renews them when they are due.
	Refresh(now time.Time) (State, error)
	// ClientTLS is for the agent's own connections to etcd.
	ClientTLS() *tls.Config
}

// Borrowed are the certificates that an adopted member came with. They are read, and never written.
type Borrowed struct {
	files Files
	// keeper is nil if this master has no CA's key.
	keeper *Keeper
	agent  atomic.Pointer[credentials]
}

// RootClient is the stem of the files in which an operator can give the agent a certificate for etcd's user root.
func RootClient(f Files) string { return filepath.Join(filepath.Dir(f.ServerCert), "root-client") }

// Borrow checks that the files can be used. If the member accepts keeper's certificates, the agent itself
// dials with one of those. Keeper may be nil.
func Borrow(files Files, keeper *Keeper) (*Borrowed, error) {
	b := &Borrowed{files: files, keeper: keeper}
	_, err := b.Refresh(time.Now())
	return b, err
}

// Files implements [Source].
func (b *Borrowed) Files() Files { return b.files }

// ClientTLS implements [Source].
func (b *Borrowed) ClientTLS() *tls.Config { return clientTLS(&b.agent) }

// Refresh implements [Source].
func (b *Borrowed) Refresh(now time.Time) (s State, err error) {
	read := func(paths ...string) (all []*x509.Certificate) {
		for _, path := range paths {
			if path != "" {
				certs, readErr := readFile(path, parseCertificates)
				all, err = append(all, certs...), cmp.Or(err, readErr)
			}
		}
		return all
	}
	f := b.files
	own, clientCAs, trusted := read(f.ServerCert, f.PeerCert), read(f.ClientCA), read(f.ClientCA, f.PeerCA)
	if err != nil {
		return s, fmt.Errorf("the adopted certificates: %w", err)
	}
	s = State{
		LeafExpiry: earliestExpiry(own), CAExpiry: earliestExpiry(trusted),
		Leaf: fingerprint(own...), Trust: fingerprint(trusted...),
		NotForLocalhost: f.ServerCert != "" && own[0].VerifyHostname("127.0.0.1") != nil,
	}
	candidates := b.clientCandidates(now)
	c := &credentials{roots: poolOf(slices.Concat(trusted, own)...)}
	if i := slices.IndexFunc(candidates, func(l leaf) bool { return l.acceptedBy(clientCAs) }); i >= 0 {
		c.leaf = candidates[i]
	} else if len(clientCAs) > 0 && !f.ClientsUnchecked {
		return s, fmt.Errorf("neither %s nor the peer certificate is valid for a client of etcd: put one that is at %s.crt and .key",
			f.ServerCert, RootClient(f))
	}
	b.agent.Store(c)
	return s, nil
}

// clientCandidates returns the certificates that the agent could dial etcd with, best first. Those for the user root, whom
// etcd's authentication allows everything, come before the member's own and kubeadm's healthcheck-client.
func (b *Borrowed) clientCandidates(now time.Time) []leaf {
	f := b.files
	pair := func(stem string) leaf { return readLeaf(stem+".crt", stem+".key") }
	candidates := []leaf{pair(RootClient(f))}
	if b.keeper != nil {
		_, _ = b.keeper.Refresh(now) // after a failure, the last certificate is used until it expires
		if issued := b.keeper.agent.Load().leaf; now.Before(issued.cert.NotAfter) {
			candidates = append(candidates, issued)
		}
	}
	return append(candidates, readLeaf(f.ServerCert, f.ServerKey), readLeaf(f.PeerCert, f.PeerKey),
		pair(filepath.Join(filepath.Dir(f.ServerCert), "healthcheck-client")))
}

func earliestExpiry(certs []*x509.Certificate) (end time.Time) {
	for _, cert := range certs {
		end = earlier(cmp.Or(end, cert.NotAfter), cert.NotAfter)
	}
	return end
}
