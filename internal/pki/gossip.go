package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/hkdf"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"math/big"
	"slices"
)

// gossipLabel is part of the wire format: agents that differ in it cannot hear each other.
const gossipLabel = "etcd-pilot gossip key v1"

// GossipKeys derives a 32-byte key from each private key in dir's etcd-manager-ca.key. The first
// is for sending, and all are for receiving. The file usually holds one; a second lets masters
// change keys one at a time.
func GossipKeys(dir string) ([][]byte, error) {
	private, err := readFile(managerCA.keyPath(dir), parseKeys)
	if err != nil {
		return nil, explainMissing(err)
	}
	keys := make([][]byte, len(private))
	for i, key := range private {
		secret, err := secretOf(key)
		if err != nil {
			return nil, err
		}
		if keys[i], err = hkdf.Key(sha256.New, secret, nil, gossipLabel, 32); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// secretOf returns a key's secret in a form that no re-encoding changes. For RSA that is the
// largest prime: one key has several valid private exponents, and its primes come in any order.
func secretOf(key crypto.Signer) ([]byte, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		return slices.MaxFunc(key.Primes, (*big.Int).Cmp).Bytes(), nil
	case *ecdsa.PrivateKey:
		return key.Bytes()
	default:
		return nil, fmt.Errorf("cannot derive a gossip key from a key of type %T", key)
	}
}
