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
	// Refresh looks at them again, and renews them if it is the one to.
	Refresh(now time.Time) (State, error)
	// ClientTLS is for the agent's own connections to etcd.
	ClientTLS() *tls.Config
}

// Borrowed are the certificates that an adopted member came with. They are read, and never written.
type Borrowed struct {
	files Files
	agent atomic.Pointer[credentials]
}

// Borrow checks that the files can be used.
func Borrow(files Files) (*Borrowed, error) {
	b := &Borrowed{files: files}
	_, err := b.Refresh(time.Now())
	return b, err
}

// Files implements [Source].
func (b *Borrowed) Files() Files { return b.files }

// ClientTLS implements [Source].
func (b *Borrowed) ClientTLS() *tls.Config { return clientTLS(&b.agent) }

// Refresh implements [Source].
func (b *Borrowed) Refresh(time.Time) (s State, err error) {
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
	s = State{LeafExpiry: firstEnd(own), CAExpiry: firstEnd(trusted), Leaf: fingerprint(own...), Trust: fingerprint(trusted...)}
	// The agent is a client of etcd with whichever of the member's certificates may be one. kubeadm keeps a third beside them.
	c, beside := &credentials{roots: poolOf(slices.Concat(trusted, own)...)}, filepath.Join(filepath.Dir(f.ServerCert), "healthcheck-client")
	for _, l := range []leaf{readLeaf(f.ServerCert, f.ServerKey), readLeaf(f.PeerCert, f.PeerKey), readLeaf(beside+".crt", beside+".key")} {
		if c.cert != nil || l.cert == nil || l.key == nil {
			continue
		}
		if _, err := l.cert.Verify(x509.VerifyOptions{Roots: poolOf(clientCAs...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, CurrentTime: l.cert.NotBefore.Add(l.cert.NotAfter.Sub(l.cert.NotBefore) / 2)}); err == nil {
			c.leaf = l
		}
	}
	if c.cert == nil && len(clientCAs) > 0 && !f.ClientsUnchecked {
		return s, fmt.Errorf("neither %s nor the peer certificate will do for a client of etcd: put one that does at %s.crt and .key", f.ServerCert, beside)
	}
	b.agent.Store(c)
	return s, nil
}

func firstEnd(certs []*x509.Certificate) (end time.Time) {
	for _, cert := range certs {
		end = earlier(cmp.Or(end, cert.NotAfter), cert.NotAfter)
	}
	return end
}
