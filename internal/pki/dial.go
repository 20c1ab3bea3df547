package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"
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

// Greeting is what a server presents in a TLS handshake.
type Greeting struct {
	Cert *x509.Certificate
	// AsksForCert is false if it takes clients that have none.
	AsksForCert bool
}

// GreetClientPort makes a TLS handshake with another member, as a client with k's certificate.
func (k *Keeper) GreetClientPort(ctx context.Context, at netip.AddrPort) (Greeting, error) {
	return greet(ctx, at, k.agent.Load())
}

// GreetPeerPort makes a TLS handshake with another member, as a peer with k's certificate.
func (k *Keeper) GreetPeerPort(ctx context.Context, at netip.AddrPort) (Greeting, error) {
	cas, err := readFile(k.files.PeerCA, parseCertificates)
	if err != nil {
		return Greeting{}, err
	}
	return greet(ctx, at, &credentials{leaf: readLeaf(k.files.PeerCert, k.files.PeerKey), roots: poolOf(cas...)})
}

func greet(ctx context.Context, at netip.AddrPort, c *credentials) (g Greeting, err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	conn, err := (&tls.Dialer{Config: &tls.Config{
		InsecureSkipVerify: true, VerifyConnection: c.verifyServer, // as in clientTLS
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			g.AsksForCert = true
			return c.forTLS(), nil
		},
	}}).DialContext(ctx, "tcp", at.String())
	if err != nil {
		return g, err
	}
	defer conn.Close()
	g.Cert = conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
	// In TLS 1.3 a server turns a certificate down only after the client's side of the handshake has ended.
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	_, _ = io.WriteString(conn, "GET /version HTTP/1.0\r\n\r\n")
	if _, err := conn.Read(make([]byte, 1)); isAlert(err) {
		return g, err
	}
	return g, nil
}

func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// IsTLSProblem reports whether an error's text says that a TLS handshake was refused, by either side.
func IsTLSProblem(problem string) bool {
	return strings.Contains(problem, "certificate") || strings.Contains(problem, "tls: ")
}
