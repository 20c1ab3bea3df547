package pki

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// NextDir is where a pki directory has the CAs that are to replace its own.
func NextDir(dir string) string { return filepath.Join(dir, "next") }

// InitNext makes new CAs in dir's [NextDir], under the names that the present ones have. It never overwrites, and the
// folder appears whole or not at all.
func InitNext(dir string) (created bool, err error) {
	if found, err := exists(NextDir(dir)); found || err != nil {
		return false, err
	}
	now := time.Now()
	if own := loadSet(dir, now); own.err != nil {
		return false, own.err
	}
	draft, err := os.MkdirTemp(dir, ".next")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(draft)
	for _, name := range []caName{clientsCA, peersCA, managerCA} {
		// Some clients look a CA up by its name alone, so the time makes the new name differ from the old.
		if files := name.files(dir); !has(draft, files.key) {
			if err := createCA(draft, files, string(name)+" "+cluster.Stamp(now)); err != nil {
				return false, fmt.Errorf("make %s: %w", name, err)
			}
		}
	}
	if has(dir, gossipFile) {
		if _, _, err := InitGossipKey(draft); err != nil {
			return false, err
		}
	}
	err = disk.Rename(draft, NextDir(dir))
	return err == nil, err
}

// caSet is the CAs of one directory, unless err says why they cannot be used.
type caSet struct {
	id             cluster.CASet
	peers, clients authority
	gossip         [][]byte
	err            error
}

func loadSet(dir string, now time.Time) (s caSet) {
	if s.peers, s.clients, s.err = loadAuthorities(dir, now); s.err != nil {
		return s
	}
	// Without a key for gossip the agent does not start, and says why.
	private, _ := readGossipKeys(dir)
	if s.gossip, s.err = deriveGossipKeys(private); s.err != nil {
		return s
	}
	sum := sha256.New()
	for _, key := range append([]crypto.Signer{s.peers.key, s.clients.key}, private[:min(1, len(private))]...) {
		public, _ := x509.MarshalPKIXPublicKey(key.Public()) // it fails for neither RSA nor ECDSA
		sum.Write(public)
	}
	s.id = cluster.CASet(fmt.Sprintf("%.8x", sum.Sum(nil)))
	return s
}

// directory is a pki directory, with its [NextDir].
type directory struct {
	path      string
	own, next caSet
}

func loadDirectory(dir string, now time.Time) directory {
	d := directory{path: dir, own: loadSet(dir, now)}
	if found, _ := exists(NextDir(dir)); !found {
		return d
	}
	d.next = loadSet(NextDir(dir), now)
	if err := cmp.Or(d.next.err, checkReplaces(dir)); err != nil {
		d.next = caSet{err: err}
	}
	return d
}

// checkReplaces makes sure that none of dir's own files would still count once those in its [NextDir] are moved there.
func checkReplaces(dir string) error {
	next, own := NextDir(dir), clientsCA.files(dir)
	switch {
	case has(dir, gossipFile) && !has(next, gossipFile):
		return fmt.Errorf(`%s has no %s: make one with "etcd-pilot pki gossip-key"`, next, gossipFile)
	case !hasKopsFiles(next) && clientsCA.files(next) != own:
		return fmt.Errorf("%s has no %s: give the new files the names of those that they replace", next, own.key)
	}
	_, err := GossipKeys(next)
	return err
}

func (d directory) describe() cluster.CAs {
	cas := cluster.CAs{Own: d.own.id, Next: d.next.id}
	if d.next.err != nil {
		cas.NextProblem = d.next.err.Error()
	}
	return cas
}

// inForce has the CAs to sign with and to trust at one step of a rotation.
type inForce struct {
	caSet
	// old and next are the two CAs for clients, while both are trusted.
	old, next *authority
}

// at returns the CAs to sign with and to trust. It fails rather than trust other CAs than the rest of the cluster does.
func (d directory) at(r cluster.Rotation) (inForce, error) {
	own, next := d.own, d.next
	switch {
	case r.UnderWay() && next.id == r.To && own.id == r.From:
		both := own.alsoTrusting(next)
		if r.Step == cluster.SignNew {
			both = next.alsoTrusting(own)
		}
		return inForce{both, &own.clients, &next.clients}, nil
	case r.Step == cluster.TrustBoth && (own.id == r.To || next.id == r.To):
		return inForce{}, cmp.Or(own.err, fmt.Errorf(
			"the old CAs are gone from %s, and are still in use: put them back, with the new ones in %s", d.path, NextDir(d.path)))
	case r.Step != "" && next.id == r.To:
		return inForce{caSet: next}, nil
	case r.UnderWay() && own.id != r.To, r.Step == cluster.DropOld && own.id != r.To && (own.id == r.From || next.err != nil):
		return inForce{}, cmp.Or(next.err, fmt.Errorf(
			"%s lacks the CAs that the cluster has been given by a rotation: copy that directory from another master", d.path))
	}
	// With the next gossip key too, a master that has yet to read of a rotation can hear those that already use it.
	own.gossip = slices.Concat(own.gossip, next.gossip)
	return inForce{caSet: own}, own.err
}

func (s caSet) alsoTrusting(other caSet) caSet {
	s.peers, s.clients = s.peers.alsoTrusting(other.peers), s.clients.alsoTrusting(other.clients)
	s.gossip = slices.Concat(s.gossip, other.gossip)
	return s
}

func (a authority) alsoTrusting(other authority) authority {
	a.bundle = sortedSet(slices.Concat(a.bundle, other.bundle))
	return a
}

// crossSign has a CA certify the key of its successor. Whoever shows that with a certificate from the successor is
// accepted by those who trust only the old CA, such as a kube-apiserver that has not been restarted.
func (a authority) crossSign(successor authority) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		RawSubject: successor.cert.RawSubject, SubjectKeyId: successor.cert.SubjectKeyId,
		NotBefore: successor.cert.NotBefore, NotAfter: earlier(a.cert.NotAfter, successor.cert.NotAfter),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}, a.cert, successor.cert.PublicKey, a.key)
	if err != nil {
		return nil, fmt.Errorf("the CA in %s cannot certify the one in %s: %w", a.path, successor.path, err)
	}
	return x509.ParseCertificate(der)
}

// crossChain returns the certificates to append to one from f's CA for clients, so that those who trust only the old CA
// accept it. If saved, its previous chain, has them, they are kept until they expire, even after the old CA's files are gone.
func (f inForce) crossChain(saved []*x509.Certificate, now time.Time) ([]*x509.Certificate, error) {
	signer := f.clients
	i := slices.IndexFunc(saved, func(c *x509.Certificate) bool {
		return holdsKey(c, signer.key.Public()) && !slices.ContainsFunc(signer.bundle, c.Equal)
	})
	switch {
	case i >= 0 && slices.ContainsFunc(saved[i:], func(c *x509.Certificate) bool { return now.After(c.NotAfter) }):
		return nil, nil
	case i >= 0:
		return saved[i:], nil
	case f.old == nil || holdsKey(f.old.cert, signer.key.Public()):
		return nil, nil
	}
	cross, err := f.old.crossSign(signer)
	return append([]*x509.Certificate{cross}, slices.DeleteFunc(f.old.issuers(), isRoot)...), err
}

// NameOfOld returns the common name in the certificates that a client has shown, and whether the client depends on the
// old CA, and so would be refused once the rotation under way is done.
func (s State) NameOfOld(shown [][]byte) (name string, old bool) {
	var chain []*x509.Certificate
	for _, der := range shown {
		if cert, err := x509.ParseCertificate(der); err == nil {
			chain = append(chain, cert)
		}
	}
	if len(chain) == 0 {
		return "", true
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: poolOf(s.nextClientCAs...), Intermediates: poolOf(chain[1:]...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return chain[0].Subject.CommonName, err != nil
}
