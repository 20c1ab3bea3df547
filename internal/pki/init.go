package pki

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

const caYears = 10

// Init makes whichever of the three CAs dir lacks, and returns the paths of the files it wrote.
// It never overwrites, and makes nothing if a CA has only one of its two files.
func Init(dir string) (created []string, err error) {
	var missing []caName
	for _, name := range allCAs {
		have, lack := name.certPath(dir), name.keyPath(dir)
		hasCert, certErr := exists(have)
		hasKey, keyErr := exists(lack)
		switch {
		case certErr != nil || keyErr != nil:
			return nil, cmp.Or(certErr, keyErr)
		case hasCert != hasKey:
			if hasKey {
				have, lack = lack, have
			}
			return nil, fmt.Errorf("%s is there but %s is not: restore it, or remove the other half if no cluster uses this CA",
				have, lack)
		case !hasCert:
			missing = append(missing, name)
		}
	}
	if err := disk.MkdirAll(dir); err != nil {
		return nil, err
	}
	for _, name := range missing {
		if err := createCA(dir, name.files(dir), string(name)); err != nil {
			return created, fmt.Errorf("make %s: %w", name, err)
		}
		created = append(created, name.certPath(dir), name.keyPath(dir))
	}
	return created, nil
}

// createCA uses RSA, as kops does, so that its tools can read the directory too.
func createCA(dir string, files caFiles, commonName string) error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: commonName},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.AddDate(caYears, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyPEM, err := encodeKey(key)
	if err != nil {
		return err
	}
	if err := createFile(filepath.Join(dir, files.key), keyPEM); err != nil {
		return err
	}
	if err := createFile(filepath.Join(dir, files.cert), encodeCertificates(&x509.Certificate{Raw: der})); err != nil {
		os.Remove(filepath.Join(dir, files.key))
		return err
	}
	return disk.Sync(dir)
}

// createFile fails if path exists, so that of two Inits at once only one can make a given CA.
func createFile(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = cmp.Or(err, f.Sync(), f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

// exists counts a dangling link too: its target may be on a volume that is not mounted yet.
func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
