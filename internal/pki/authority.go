// Package pki makes and reads a cluster's certificate authorities, and keeps a member's own
// certificates current.
//
// A pki directory holds three CAs under the names that kops uses, each as NAME.crt and NAME.key:
// one for etcd's peer port, one for its client port, and one from which gossip's key is derived.
// A directory that has only kubeadm's ca.crt and ca.key, or cfssl's ca.pem and ca-key.pem, uses that
// CA for all three.
// A .crt may be a bundle: all of it is trusted, and the certificate that matches the key signs.
// Its folder "next" has the CAs that a rotation changes to.
// Only [Init], [InitGossipKey] and [InitNext] write to that directory.
package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// caName is the stem of a CA's two file names.
type caName string

const (
	managerCA caName = "etcd-manager-ca"
	peersCA   caName = "etcd-peers-ca"
	clientsCA caName = "etcd-clients-ca"
)

var allCAs = []caName{managerCA, peersCA, clientsCA}

func (n caName) certPath(dir string) string { return filepath.Join(dir, n.files(dir).cert) }
func (n caName) keyPath(dir string) string  { return filepath.Join(dir, n.files(dir).key) }

type caFiles struct{ cert, key string }

// soleCAs are the names under which kubeadm and cfssl keep a CA.
var soleCAs = []caFiles{{"ca.crt", "ca.key"}, {"ca.pem", "ca-key.pem"}}

func has(dir, file string) bool {
	found, _ := exists(filepath.Join(dir, file))
	return found
}

func hasKopsFiles(dir string) bool {
	return slices.ContainsFunc(allCAs, func(n caName) bool { return has(dir, string(n)+".crt") || has(dir, string(n)+".key") })
}

// files returns the names of a CA's files. A directory that has a sole CA's key, and none of kops' files, uses that
// CA for all three.
func (n caName) files(dir string) caFiles {
	for _, sole := range soleCAs {
		if has(dir, sole.key) && !hasKopsFiles(dir) {
			return sole
		}
	}
	return caFiles{string(n) + ".crt", string(n) + ".key"}
}

// Layouts says in words which files a pki directory may hold its CAs in.
const Layouts = "ca.crt and ca.key, or ca.pem and ca-key.pem; or, if peers have a CA of their own, " +
	"etcd-clients-ca, etcd-peers-ca and etcd-manager-ca, each as .crt and .key"

// authority is a CA that was able to sign when it was loaded.
type authority struct {
	path   string // of the bundle, for messages
	bundle []*x509.Certificate
	cert   *x509.Certificate // the one in bundle that signs
	key    crypto.Signer
}

// loadAuthorities reads the two CAs that etcd relies on.
func loadAuthorities(dir string, now time.Time) (peers, clients authority, err error) {
	if peers, err = loadAuthority(dir, peersCA, now); err != nil {
		return authority{}, authority{}, err
	}
	if clients, err = loadAuthority(dir, clientsCA, now); err != nil {
		return authority{}, authority{}, err
	}
	if peers.path != clients.path && peers.trusts(clients) {
		return authority{}, authority{}, fmt.Errorf("%s holds the same CA as %s, or its issuer, so a client certificate "+
			"would open the peer port: give peers and clients separate CAs", peers.path, clients.path)
	}
	return peers, clients, nil
}

func loadAuthority(dir string, name caName, now time.Time) (authority, error) {
	a := authority{path: name.certPath(dir)}
	var err error
	if a.bundle, err = readFile(a.path, parseCertificates); err != nil {
		return authority{}, explainMissing(dir, err)
	}
	keys, err := readFile(name.keyPath(dir), parseKeys)
	if err != nil {
		return authority{}, explainMissing(dir, err)
	}
	a.key = keys[0]

	// A CA that was renewed with its key appears more than once.
	for _, cert := range a.bundle {
		if holdsKey(cert, a.key.Public()) && (a.cert == nil || outranks(cert, a.cert, now)) {
			a.cert = cert
		}
	}
	switch {
	case a.cert == nil:
		return authority{}, fmt.Errorf("no certificate in %s matches %s: copy both files from the same CA",
			a.path, name.keyPath(dir))
	case now.After(a.cert.NotAfter):
		return authority{}, fmt.Errorf("the CA in %s expired at %s: renew or replace it on every master",
			a.path, cluster.Stamp(a.cert.NotAfter))
	case now.Before(a.cert.NotBefore):
		return authority{}, fmt.Errorf("the CA in %s is not valid until %s: check this machine's clock",
			a.path, cluster.Stamp(a.cert.NotBefore))
	}
	return a, nil
}

// outranks prefers a certificate that is valid now, and then the one that lasts longer.
func outranks(a, b *x509.Certificate, now time.Time) bool {
	valid := func(c *x509.Certificate) bool { return !now.Before(c.NotBefore) && !now.After(c.NotAfter) }
	if valid(a) != valid(b) {
		return valid(a)
	}
	return a.NotAfter.After(b.NotAfter)
}

// trusts reports whether trusting a would let in a certificate issued under other.
func (a authority) trusts(other authority) bool {
	for _, trusted := range a.bundle {
		for _, cert := range other.bundle {
			if holdsKey(cert, trusted.PublicKey) || cert.CheckSignatureFrom(trusted) == nil {
				return true
			}
		}
	}
	return false
}

// issuers returns the signing certificate and those above it in the bundle, nearest first.
func (a authority) issuers() []*x509.Certificate {
	chain := []*x509.Certificate{a.cert}
	for last := a.cert; !isRoot(last); {
		i := slices.IndexFunc(a.bundle, func(c *x509.Certificate) bool {
			return !slices.Contains(chain, c) && last.CheckSignatureFrom(c) == nil
		})
		if i < 0 {
			break
		}
		last = a.bundle[i]
		chain = append(chain, last)
	}
	return chain
}

func isRoot(c *x509.Certificate) bool { return bytes.Equal(c.RawIssuer, c.RawSubject) }

// noKeyError says that a directory has a sole CA's certificate without its key.
type noKeyError struct {
	dir string
	caFiles
}

func (e noKeyError) Unwrap() error { return fs.ErrNotExist }
func (e noKeyError) Error() string {
	return fmt.Sprintf("%s has %s, but not its key: copy that there as %s", e.dir, e.cert, e.key)
}

func explainMissing(dir string, err error) error {
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, sole := range soleCAs {
		if has(dir, sole.cert) && !hasKopsFiles(dir) {
			return noKeyError{dir, sole}
		}
	}
	return fmt.Errorf(`%w: copy the cluster's CAs there, or make them for a new cluster with "etcd-pilot pki init"`, err)
}

func poolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
