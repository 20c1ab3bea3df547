package operator

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// ServingTLS checks a server's certificate and key, and its clients' CA if that is not empty, and returns clean copies in scratch.
func ServingTLS(certFile, keyFile, caFile, scratch string) (pki.Files, error) {
	var files pki.Files
	var cert, key, ca []byte
	var err error
	if files.ServerCert, cert, err = copyPEM(certFile, filepath.Join(scratch, "server.crt")); err != nil {
		return files, err
	}
	if files.ServerKey, key, err = copyPEM(keyFile, filepath.Join(scratch, "server.key")); err != nil {
		return files, err
	}
	if _, err := tls.X509KeyPair(cert, key); err != nil {
		return files, fmt.Errorf("%s and %s are not a certificate and its unencrypted key, in PEM: %w", certFile, keyFile, err)
	}
	if caFile == "" {
		return files, nil
	}
	files.ClientCA, ca, err = copyPEM(caFile, filepath.Join(scratch, "ca.crt"))
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(ca) {
		err = fmt.Errorf("%s holds no certificate: give the clients' CA, in PEM", caFile)
	}
	return files, err
}

func copyPEM(from, to string) (path string, content []byte, err error) {
	raw, err := disk.ReadSmall(from)
	if err != nil {
		return "", nil, err
	}
	for line := range strings.Lines(text.Decode(raw)) {
		content = append(content, strings.TrimSpace(line)+"\n"...)
	}
	if path, err = filepath.Abs(to); err != nil {
		return "", nil, err
	}
	return path, content, disk.WriteFile(path, content)
}

// showsCertificate reports whether a server begins a TLS handshake, which etcd does once it serves. This needs no
// client certificate, and sends nothing that depends on who answers.
func showsCertificate(ctx context.Context, at netip.AddrPort) (shown bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(tls.ConnectionState) error {
		shown = true
		return nil
	}}}
	if conn, err := dialer.DialContext(ctx, "tcp", at.String()); err == nil {
		_ = conn.Close()
	}
	return shown
}
