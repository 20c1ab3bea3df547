package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"path/filepath"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// gossipLabel is part of the wire format: agents with different labels cannot read each other's gossip.
const gossipLabel = "etcd-pilot gossip key v1"

// gossipFile takes the place of a CA's key, on masters that hold none.
const gossipFile = "gossip.key"

// InitGossipKey makes dir's gossip.key unless it is there, and returns its path.
func InitGossipKey(dir string) (path string, created bool, err error) {
	path = filepath.Join(dir, gossipFile)
	if has(dir, gossipFile) {
		return path, false, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return path, false, err
	}
	encoded, err := encodeKey(key)
	if err = cmp.Or(err, disk.MkdirAll(dir)); err != nil {
		return path, false, err
	}
	if err := createFile(path, encoded); err != nil {
		return path, false, err
	}
	return path, true, disk.Sync(dir)
}

// GossipKeys derives a 32-byte key from each private key in dir's gossip.key, or without one, in its
// etcd-manager-ca.key. The first is for sending, and all are for receiving. The file usually holds
// one; a second lets masters change keys one at a time.
func GossipKeys(dir string) ([][]byte, error) {
	private, err := readGossipKeys(dir)
	if errors.Is(err, fs.ErrNotExist) && !hasKopsFiles(dir) {
		return nil, fmt.Errorf(`%s has no CA's key, from which the agents would derive the key for their gossip: `+
			`run "etcd-pilot pki gossip-key --pki-dir %[1]s" on one master, and copy %s to the same place on all the others`,
			dir, filepath.Join(dir, gossipFile))
	} else if err != nil {
		return nil, explainMissing(dir, err)
	}
	return deriveGossipKeys(private)
}

func readGossipKeys(dir string) ([]crypto.Signer, error) {
	if has(dir, gossipFile) {
		return readFile(filepath.Join(dir, gossipFile), parseKeys)
	}
	return readFile(managerCA.keyPath(dir), parseKeys)
}

func deriveGossipKeys(private []crypto.Signer) ([][]byte, error) {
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
