package pki

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file is about the certificates that a member had before it was adopted: what clients
// relied on in them, and whether the agent's own can take their place.

// Inherit reads the files of in.TLS, and records their CAs, host names and key type in in. On an error it changes
// nothing.
func Inherit(in *cluster.Inherited) error {
	read := map[string][]*x509.Certificate{}
	f := in.TLS
	for _, path := range []string{f.ServerCert, f.PeerCert, f.ClientCA, f.PeerCA} {
		if path == "" {
			continue
		}
		certs, err := readFile(path, parseChain)
		if err != nil {
			return err
		}
		read[path] = certs
	}
	in.Trust = cluster.Trust{Clients: keyFingerprints(read[f.ClientCA]), Peers: keyFingerprints(read[f.PeerCA])}
	if chain := read[f.PeerCert]; len(chain) > 0 {
		in.AddHosts(Names(chain[0])...)
	}
	if chain := read[f.ServerCert]; len(chain) > 0 {
		in.AddHosts(Names(chain[0])...)
		in.RSA, in.Trust.Issuer, in.AnyClient = IsRSA(chain[0]), chain[len(chain)-1].Issuer.String(), f.ClientCA == ""
	}
	return nil
}

// Names returns the DNS names and the IP addresses in a certificate.
func Names(cert *x509.Certificate) []string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

// IsRSA reports whether a certificate is for an RSA key.
func IsRSA(cert *x509.Certificate) bool {
	_, is := cert.PublicKey.(*rsa.PublicKey)
	return is
}

// keyFingerprints identifies CAs by their public keys, so that a renewed CA counts as the same one.
func keyFingerprints(certs []*x509.Certificate) (prints []string) {
	for _, cert := range certs {
		prints = append(prints, fmt.Sprintf("%.12x", sha256.Sum256(cert.RawSubjectPublicKeyInfo)))
	}
	slices.Sort(prints)
	return slices.Compact(prints)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(key string) bool { return slices.Contains(b, key) })
}

// SameCAs reports whether the files of in.TLS still hold one of the CAs that in has noted, if it has noted any.
func SameCAs(in cluster.Inherited) bool {
	noted := slices.Concat(in.Trust.Clients, in.Trust.Peers)
	return Inherit(&in) == nil && (len(noted) == 0 || overlap(noted, slices.Concat(in.Trust.Clients, in.Trust.Peers)))
}

// CanReplace returns nil if every client and peer of a member that relied on t would still connect with k's
// certificates and CAs.
func (k *Keeper) CanReplace(t cluster.Trust) error {
	peers, clients, err := loadAuthorities(k.pkiDir, time.Now())
	if err != nil {
		return err
	}
	for _, side := range []struct {
		authority
		who     string
		trusted []string
	}{{clients, "clients", t.Clients}, {peers, "peers", t.Peers}} {
		own := keyFingerprints(side.bundle)
		switch {
		case len(side.trusted) == 0:
		case !overlap(keyFingerprints(side.issuers()), side.trusted):
			return fmt.Errorf("the CA in %s is not one that the member has trusted for %s: put that one there, with its key",
				side.path, side.who)
		case slices.ContainsFunc(side.trusted, func(key string) bool { return !slices.Contains(own, key) }):
			return fmt.Errorf("the member has trusted more CAs for %s than %s holds: append the others to that file",
				side.who, side.path)
		}
	}
	issued := func(c *x509.Certificate) bool { return c.Subject.String() == t.Issuer || c.Issuer.String() == t.Issuer }
	if t.Issuer != "" && !slices.ContainsFunc(clients.issuers(), issued) {
		return fmt.Errorf("the member's clients trust the CA %s, and that in %s is another", cluster.Quote(t.Issuer), clients.path)
	}
	return nil
}

// TrustedBy reports whether an etcd with the CAs in these files would accept k's certificates.
func (k *Keeper) TrustedBy(files Files) bool {
	accepts := func(ca string, l leaf) bool {
		trusted, _ := readFile(ca, parseCertificates)
		return ca == "" || l.acceptedBy(trusted)
	}
	return accepts(files.PeerCA, readLeaf(k.files.PeerCert, k.files.PeerKey)) && accepts(files.ClientCA, k.agent.Load().leaf)
}

// ServerCertsIn returns the server certificates in dir that are from k's clients CA, and name one of hosts.
func (k *Keeper) ServerCertsIn(dir string, hosts ...string) (found []*x509.Certificate) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext != ".crt" && ext != ".pem" {
			continue
		}
		chain, err := readFile(filepath.Join(dir, entry.Name()), parseChain)
		if err != nil || !slices.ContainsFunc(hosts, func(host string) bool { return chain[0].VerifyHostname(host) == nil }) {
			continue
		}
		if k.agent.Load().verifyServer(tls.ConnectionState{PeerCertificates: chain}) == nil {
			found = append(found, chain[0])
		}
	}
	return found
}

// ClientsCA returns the file of the CA that signs for the client port, and the earliest that it can have been made.
func (k *Keeper) ClientsCA() (path string, made time.Time, err error) {
	a, err := loadAuthority(k.pkiDir, clientsCA, time.Now())
	if err != nil {
		return "", made, err
	}
	made = a.cert.NotBefore
	// A CA with the lifetime that [Init] gives was backdated. Daylight saving time can shift its end by an hour.
	byInit := made.Add(backdate)
	if byInit.AddDate(caYears, 0, 0).Sub(a.cert.NotAfter).Abs() <= time.Hour {
		made = byInit
	}
	return a.path, made, nil
}
