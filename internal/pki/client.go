package pki

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// maxCommonName is X.509's limit, in characters.
const maxCommonName = 64

// IssueClient writes ca.crt, client.crt and client.key to outDir, for a client of etcd whose common
// name is name. It replaces the files of an earlier call, and no others.
//
// If dir has new CAs in [NextDir], the certificate is from those, and ca.crt has both. The old CA cross-signs the new
// one, so the certificate works at every step of the rotation.
//
// The certificate lasts as long as the CA. Nothing would renew it or warn if it expired earlier,
// whereas the agents do report when the CA expires.
func IssueClient(dir, name, outDir string) error {
	printable := utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
	if name == "" || utf8.RuneCountInString(name) > maxCommonName || !printable {
		return fmt.Errorf("%s cannot be a client's name: use 1 to %d printable characters", cluster.Quote(name), maxCommonName)
	}
	now := time.Now()
	d := loadDirectory(dir, now)
	if err := cmp.Or(d.own.err, d.next.err); err != nil {
		return err
	}
	cas := inForce{caSet: d.own}
	if d.next.id != "" {
		cas = inForce{caSet: d.next.alsoTrusting(d.own), old: &d.own.clients}
	}
	clients := cas.clients
	out := clientFiles{
		ca:   filepath.Join(outDir, "ca.crt"),
		cert: filepath.Join(outDir, "client.crt"),
		key:  filepath.Join(outDir, "client.key"),
	}
	if err := out.checkReplaceable(dir, clients); err != nil {
		return fmt.Errorf("%w: choose another directory for the client's files", err)
	}
	l, err := clients.renew(leaf{}, clientProfile(name, clients.cert.NotAfter.Sub(now.Truncate(time.Second))), now)
	if err != nil {
		return err
	}
	cross, err := cas.crossChain(nil, now)
	if err != nil {
		return err
	}
	l.chain = append(l.chain, cross...)
	return save(clients, l, out.ca, out.cert, out.key)
}

type clientFiles struct{ ca, cert, key string }

func (out clientFiles) checkReplaceable(pkiDir string, clients authority) error {
	outDir := filepath.Dir(out.ca)
	if disk.Same(outDir, pkiDir) || disk.Same(outDir, NextDir(pkiDir)) {
		return fmt.Errorf("%s is the pki directory, whose keys no client should see", outDir)
	}
	for _, sole := range soleCAs {
		if has(outDir, sole.key) {
			return fmt.Errorf("%s holds a CA, in %s", outDir, sole.key)
		}
	}
	earlierCA, _ := readFile(out.ca, parseCertificates)
	ours := slices.ContainsFunc(earlierCA, func(c *x509.Certificate) bool { return slices.ContainsFunc(clients.bundle, c.Equal) })
	for _, path := range []string{out.ca, out.cert, out.key} {
		found, err := exists(path)
		if err != nil {
			return err
		}
		if found && !ours {
			return fmt.Errorf("%s exists and is not from this cluster's clients CA", path)
		}
		for _, name := range allCAs {
			if disk.Same(path, name.certPath(pkiDir)) || disk.Same(path, name.keyPath(pkiDir)) {
				return fmt.Errorf("%s is linked with a file of %s", path, name)
			}
		}
	}
	if old := readLeaf(out.cert, out.key); old.cert != nil && old.cert.IsCA {
		return fmt.Errorf("%s is a CA's certificate", out.cert)
	}
	return nil
}
