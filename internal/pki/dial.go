package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync/atomic"
)

// credentials are what the agent needs as a client of etcd. They are kept only in memory.
type credentials struct {
	leaf
	roots *x509.CertPool
}

// ClientTLS returns a configuration for the agent's own connections to etcd's client port. Every
// handshake, also through a copy made earlier, uses the certificate and trust of the last Refresh.
//
// A server dialled by name must be certified for that name. One dialled by IP address must hold a
// server certificate from the clients CA, but not for that very address, which crypto/tls does not
// pass to a verifier. That admits no one new: whoever is issued such a certificate holds the CA's key.
func (k *Keeper) ClientTLS() *tls.Config { return clientTLS(&k.agent) }

func clientTLS(agent *atomic.Pointer[credentials]) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return agent.Load().forTLS(), nil
		},
		// The built-in check uses a fixed RootCAs, and the CAs may change, so VerifyConnection takes its place.
		InsecureSkipVerify: true,
		VerifyConnection:   func(conn tls.ConnectionState) error { return agent.Load().verifyServer(conn) },
	}
}

func (c *credentials) verifyServer(conn tls.ConnectionState) error {
	cert := conn.PeerCertificates[0] // never empty on the client's side
	_, err := cert.Verify(x509.VerifyOptions{
		DNSName:       conn.ServerName,
		Roots:         c.roots,
		Intermediates: poolOf(conn.PeerCertificates[1:]...),
	})
	// A client's certificate that lists no usages would pass as a server's. It is told apart by having no names.
	if err == nil && len(cert.DNSNames)+len(cert.IPAddresses) == 0 {
		err = errors.New("the server's certificate names no host or address")
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: conn.PeerCertificates, Err: err}
	}
	return nil
}
