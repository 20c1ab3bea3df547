package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

const probeTimeout = 2 * time.Second

func get(ctx context.Context, secure *tls.Config, url string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, nil, err
	}
	reply, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	body, err = io.ReadAll(io.LimitReader(reply.Body, 1<<20))
	return reply.StatusCode, body, err
}

// Healthy asks an apiserver as kubelet does: without checking its certificate, and without showing
// one. So an apiserver that turns away anonymous requests can only be seen to answer.
func Healthy(ctx context.Context, url string) bool {
	status, _, err := get(ctx, &tls.Config{InsecureSkipVerify: true}, url)
	return err == nil && (status == http.StatusOK || status == http.StatusUnauthorized || status == http.StatusForbidden)
}

// ErrNoAnswer means that an endpoint could not be asked.
var ErrNoAnswer = errors.New("does not answer")

// ServesV3 returns nil if one of the overrides keeps Kubernetes' objects in a v3 keyspace.
func (s *APIServer) ServesV3(ctx context.Context, endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil {
		return errors.New("an endpoint is not a URL")
	}
	name, secure := u.Scheme+"://"+u.Host, &tls.Config{}
	if pair, err := tls.LoadX509KeyPair(s.Cert, s.Key); err == nil {
		secure.Certificates = []tls.Certificate{pair}
	}
	if ca, err := os.ReadFile(s.CA); err == nil {
		secure.RootCAs = x509.NewCertPool()
		secure.RootCAs.AppendCertsFromPEM(ca)
	}
	var versions struct{ Etcdserver string }
	if _, body, err := get(ctx, secure, name+"/version"); err != nil || json.Unmarshal(body, &versions) != nil {
		return fmt.Errorf("%s %w", name, ErrNoAnswer)
	}
	if !strings.HasPrefix(versions.Etcdserver, "3.") {
		return fmt.Errorf("%s runs etcd2", name)
	}
	var registry struct{ Node struct{ Dir bool } }
	_, body, err := get(ctx, secure, name+"/v2/keys"+s.prefix)
	if err != nil {
		return fmt.Errorf("%s %w", name, ErrNoAnswer)
	}
	if _ = json.Unmarshal(body, &registry); registry.Node.Dir {
		return fmt.Errorf("%s has its objects in the v2 keyspace", name)
	}
	return nil
}
