package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// backdate is how far a machine's clock may lag behind the issuer's, and still accept a new certificate.
const backdate = 15 * time.Minute

// Identity is what a member's certificates say of it. They also name localhost, 127.0.0.1 and ::1.
type Identity struct {
	Name    string     // the common name
	Hosts   []string   // DNS names or IP addresses under which it is dialled
	Address netip.Addr // the address it listens on and dials from

	// RSA gives it RSA keys in place of ECDSA, for cipher suites or clients that need them.
	RSA bool
	// PeerName is the peer certificate's common name, if the other members demand one.
	PeerName string
	// AgentHosts go in the agent's own client certificate, if etcd demands such a name of its clients.
	AgentHosts []string
	// Fellows are the other members' names and addresses. They go in the server certificate, since this member serves
	// their clients while they restart.
	Fellows []string
	// Rotation is the one on record.
	Rotation cluster.Rotation
}

// profile is what a leaf certificate should hold.
type profile struct {
	name     string
	hosts    []string
	ips      []net.IP
	usages   []x509.ExtKeyUsage
	lifetime time.Duration
	rsa      bool
}

// memberProfile has both usages, because etcd dials its peers, and its own client port, with the
// certificate that it serves.
func memberProfile(id Identity, lifetime time.Duration) profile {
	p := profile{
		name: id.Name, lifetime: lifetime, rsa: id.RSA,
		usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	names := append([]string{"localhost", "127.0.0.1", "::1"}, id.Hosts...)
	if id.Address.IsValid() {
		names = append(names, id.Address.String())
	}
	return p.naming(names)
}

// naming returns p with more DNS names and IP addresses, in a fixed order.
func (p profile) naming(names []string) profile {
	var addrs []netip.Addr
	for _, ip := range p.ips {
		names = append(slices.Clip(names), ip.String())
	}
	p.hosts, p.ips = slices.Clone(p.hosts), nil
	for _, name := range names {
		if addr, err := netip.ParseAddr(name); err == nil {
			addrs = append(addrs, addr.Unmap().WithZone(""))
		} else if name != "" {
			p.hosts = append(p.hosts, strings.ToLower(strings.TrimSuffix(name, ".")))
		}
	}
	slices.Sort(p.hosts)
	p.hosts = slices.Compact(p.hosts)
	slices.SortFunc(addrs, netip.Addr.Compare)
	for _, addr := range slices.Compact(addrs) {
		p.ips = append(p.ips, addr.AsSlice())
	}
	return p
}

func clientProfile(name string, lifetime time.Duration) profile {
	return profile{name: name, lifetime: lifetime, usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
}

func (p profile) describes(cert *x509.Certificate) bool {
	return cert.Subject.CommonName == p.name &&
		slices.Equal(cert.DNSNames, p.hosts) &&
		slices.EqualFunc(cert.IPAddresses, p.ips, net.IP.Equal) &&
		slices.Equal(cert.ExtKeyUsage, p.usages)
}

// leaf is a certificate and its key. Either may be nil: not made yet, or lost.
type leaf struct {
	cert *x509.Certificate
	key  crypto.Signer
	// chain has the intermediate CAs that are shown with it, for those who trust only the root.
	chain []*x509.Certificate
}

func (l leaf) forTLS() *tls.Certificate {
	if l.cert == nil {
		return &tls.Certificate{}
	}
	raw := [][]byte{l.cert.Raw}
	for _, c := range l.chain {
		raw = append(raw, c.Raw)
	}
	return &tls.Certificate{Certificate: raw, PrivateKey: l.key, Leaf: l.cert}
}

// acceptedBy reports whether a server with these CAs would accept l from a client. It leaves the dates to
// the handshake, so that an expired certificate is reported as expired.
func (l leaf) acceptedBy(cas []*x509.Certificate) bool {
	if l.cert == nil || l.key == nil || !holdsKey(l.cert, l.key.Public()) {
		return false
	}
	for _, at := range []time.Time{time.Now(), l.cert.NotBefore.Add(l.cert.NotAfter.Sub(l.cert.NotBefore) / 2)} {
		_, err := l.cert.Verify(x509.VerifyOptions{
			Roots: poolOf(cas...), Intermediates: poolOf(l.chain...),
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, CurrentTime: at,
		})
		if err == nil {
			return true
		}
	}
	return false
}

func (p profile) newKey() (crypto.Signer, error) {
	if p.rsa {
		return rsa.GenerateKey(rand.Reader, 2048)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// renew returns old if it is still good, and otherwise a new certificate for the same key. The key
// stays because etcd reads the two files one after the other on every handshake: no order of
// replacing both would be safe. The key's type changes only with the profile, and so before etcd starts.
func (a authority) renew(old leaf, p profile, now time.Time) (leaf, error) {
	if _, isRSA := old.key.(*rsa.PrivateKey); old.key == nil || isRSA != p.rsa {
		key, err := p.newKey()
		if err != nil {
			return leaf{}, err
		}
		old = leaf{key: key}
	}
	old.chain = slices.DeleteFunc(a.issuers(), isRoot)
	if old.cert != nil && holdsKey(old.cert, old.key.Public()) && p.describes(old.cert) &&
		!a.isDue(old.cert, p.lifetime, now) && a.verify(old.cert, now) == nil {
		return old, nil
	}
	cert, err := a.issue(old.key.Public(), p, now)
	if err != nil {
		return leaf{}, fmt.Errorf("the CA in %s cannot issue a certificate for %q: %w", a.path, p.name, err)
	}
	return leaf{cert: cert, key: old.key, chain: old.chain}, nil
}

// isDue reports whether a certificate's dates call for a new one.
func (a authority) isDue(cert *x509.Certificate, lifetime time.Duration, now time.Time) bool {
	issued := cert.NotBefore.Add(backdate)
	span := cert.NotAfter.Sub(issued)
	switch {
	case span > lifetime, cert.NotAfter.After(a.cert.NotAfter):
		return true
	case cert.NotAfter.Equal(a.cert.NotAfter):
		return false // a new one would expire no later, and may cost a restart of etcd
	default:
		return now.Sub(issued) > span/2
	}
}

func (a authority) issue(public crypto.PublicKey, p profile, now time.Time) (*x509.Certificate, error) {
	now = now.Truncate(time.Second)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: p.name},
		DNSNames:              p.hosts,
		IPAddresses:           p.ips,
		NotBefore:             now.Add(-backdate),
		NotAfter:              earlier(now.Add(p.lifetime), a.cert.NotAfter),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           p.usages,
		BasicConstraintsValid: true,
		SignatureAlgorithm:    x509.ECDSAWithSHA256,
	}
	if p.rsa {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	if _, ok := a.key.(*rsa.PrivateKey); ok {
		template.SignatureAlgorithm = x509.SHA256WithRSA
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, public, a.key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	// Signing succeeds even if the signer is not a CA, or is limited to other names or usages.
	return cert, a.verify(cert, now)
}

// verify checks that the signing certificate, not just any in the bundle, is valid for each of cert's usages.
func (a authority) verify(cert *x509.Certificate, now time.Time) error {
	for _, usage := range cert.ExtKeyUsage {
		opts := x509.VerifyOptions{Roots: poolOf(a.cert), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := cert.Verify(opts); err != nil {
			return err
		}
	}
	return nil
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
