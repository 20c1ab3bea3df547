package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// ErrNoAnswer means that an endpoint is unreachable.
var ErrNoAnswer = errors.New("does not answer")

// Keyspaces describes the keyspaces that one of the overrides serves to an apiserver.
type Keyspaces struct {
	// Override holds the endpoint, without any password. Its backend is empty if both backends can write to it.
	cluster.Override
	// InV2 is true if its v2 keyspace holds Kubernetes' objects.
	InV2 bool
}

// NotInV3 returns nil if the override keeps Kubernetes' objects in a v3 keyspace, and otherwise why not.
func (k Keyspaces) NotInV3() error {
	switch {
	case k.Needs == cluster.Etcd2:
		return fmt.Errorf("%s runs etcd2", k.Endpoint)
	case k.InV2:
		return fmt.Errorf("%s has its objects in the v2 keyspace", k.Endpoint)
	}
	return nil
}

// AskOverride finds out which keyspaces one of the overrides serves.
func (s *APIServer) AskOverride(ctx context.Context, endpoint string) (Keyspaces, error) {
	u, err := url.Parse(endpoint)
	if err != nil {
		return Keyspaces{}, errors.New("an endpoint is not a URL")
	}
	// Try TLS 1.2 first. TLS 1.3 hides the client's certificate from the other cluster's client port, and a client that
	// the port cannot identify holds up a rotation of that cluster's CAs.
	name, secure := u.Scheme+"://"+u.Host, &tls.Config{MaxVersion: tls.VersionTLS12}
	if pair, err := tls.LoadX509KeyPair(s.Cert, s.Key); err == nil {
		secure.Certificates = []tls.Certificate{pair}
	}
	if ca, err := os.ReadFile(s.CA); err == nil {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM(ca)
	}
	k := Keyspaces{Override: cluster.Override{Endpoint: name}}
	var versions struct{ Etcdserver string }
	_, body, err := get(ctx, secure, name+"/version")
	if err != nil && strings.Contains(err.Error(), "protocol version") {
		secure.MaxVersion = 0
		_, body, err = get(ctx, secure, name+"/version")
	}
	if err != nil || json.Unmarshal(body, &versions) != nil {
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, context.DeadlineExceeded) && servesGRPC(ctx, secure, name) {
			k.Needs = cluster.Etcd3
			return k, nil
		}
		return k, fmt.Errorf("%s %w", name, ErrNoAnswer)
	}
	if !strings.HasPrefix(versions.Etcdserver, "3.") {
		k.Needs = cluster.Etcd2
		return k, nil
	}
	status, body, err := get(ctx, secure, name+"/v2/keys"+s.prefix)
	if err != nil {
		return k, fmt.Errorf("%s %w", name, ErrNoAnswer)
	}
	var registry struct{ Node struct{ Dir bool } }
	isV2Answer := json.Unmarshal(body, &registry) == nil
	k.InV2 = registry.Node.Dir
	v2IsOff, isGuardKey := status == http.StatusNotFound && !isV2Answer, status == http.StatusOK && !k.InV2
	if v2IsOff || isGuardKey {
		k.Needs = cluster.Etcd3
	}
	return k, nil
}

// servesGRPC reports whether etcd answers gRPC at url. With listen-client-http-urls set, etcd's client port answers
// no HTTP.
func servesGRPC(ctx context.Context, secure *tls.Config, url string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := etcd.Dial(url, etcd.LinkedVersion, secure)
	if err != nil {
		return false
	}
	defer client.Close()
	return client.Health(ctx).Serving
}
