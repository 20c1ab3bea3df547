package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// readFile parses a certificate or key file, and names it in any error.
func readFile[T any](path string, parse func([]byte) ([]T, error)) ([]T, error) {
	raw, err := disk.ReadSmall(path)
	if err != nil {
		return nil, err
	}
	items, err := parse(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return items, nil
}

// parseBlocks returns every PEM block. Where pem.Decode passes over a damaged one, this fails:
// a bundle caught half-written must not be taken for a decision to trust less.
func parseBlocks(raw []byte) ([]*pem.Block, error) {
	// Joining files that lack a final newline runs an END marker into the next BEGIN.
	decoded := strings.ReplaceAll(text.Decode(raw), "----------BEGIN ", "-----\n-----BEGIN ")
	var clean []byte
	markers := 0
	for line := range strings.Lines(decoded) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		if strings.HasPrefix(line, "-----BEGIN") || strings.HasPrefix(line, "-----END") {
			markers++
		}
		clean = append(append(clean, line...), '\n')
	}
	var blocks []*pem.Block
	for block, rest := pem.Decode(clean); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	if markers != 2*len(blocks) {
		return nil, errors.New("a PEM block is cut short or damaged: copy the file again")
	}
	return blocks, nil
}

// parseCertificates returns one or more certificates, sorted and without repeats, so that
// rearranging a bundle is no change.
func parseCertificates(raw []byte) ([]*x509.Certificate, error) {
	certs, err := parseChain(raw)
	return sortedSet(certs), err
}

func sortedSet(certs []*x509.Certificate) []*x509.Certificate {
	slices.SortFunc(certs, func(a, b *x509.Certificate) int { return bytes.Compare(a.Raw, b.Raw) })
	return slices.CompactFunc(certs, (*x509.Certificate).Equal)
}

// parseChain returns one or more certificates, in the file's order: a leaf comes before its issuers.
func parseChain(raw []byte) ([]*x509.Certificate, error) {
	blocks, err := parseBlocks(raw)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d cannot be read (%w): copy the file again", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, errors.New("no certificate found: save it as PEM, from its BEGIN CERTIFICATE line to its END line")
	}
	return certs, nil
}

// parseKeys returns one or more RSA or ECDSA private keys, in the file's order.
func parseKeys(raw []byte) ([]crypto.Signer, error) {
	blocks, err := parseBlocks(raw)
	if err != nil {
		return nil, err
	}
	var keys []crypto.Signer
	for _, block := range blocks {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		key, err := parseKey(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("no private key found: save it as PEM, from its BEGIN line to its END line")
	}
	return keys, nil
}

// parseKey tries each encoding, since tools disagree on which label belongs to which encoding.
// The parsers' own errors are left out, so that no part of a key can reach a log.
func parseKey(block *pem.Block) (crypto.Signer, error) {
	if strings.HasPrefix(block.Type, "ENCRYPTED") || block.Headers["DEK-Info"] != "" {
		return nil, errors.New(`the key has a passphrase: remove it with "openssl pkey"`)
	}
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, errors.New("the key is damaged, or not in PKCS#1, PKCS#8 or SEC1 form: copy the file again")
	}
	switch key := parsed.(type) {
	case *rsa.PrivateKey:
		return key, nil
	case *ecdsa.PrivateKey:
		return key, nil
	default:
		return nil, errors.New("the key is of a kind that older etcd versions cannot check: use RSA or ECDSA")
	}
}

func encodeCertificates(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return out
}

// encodeKey writes PKCS#1 or SEC1, which even the oldest etcd reads.
func encodeKey(key crypto.Signer) ([]byte, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), nil
	case *ecdsa.PrivateKey:
		der, err := x509.MarshalECPrivateKey(key)
		return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
	default:
		return nil, fmt.Errorf("cannot save a key of type %T", key)
	}
}

// holdsKey reports whether cert certifies the public key.
func holdsKey(cert *x509.Certificate, public crypto.PublicKey) bool {
	own, ok := cert.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return ok && own.Equal(public)
}
