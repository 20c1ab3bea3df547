package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// apiServer is a real kube-apiserver that knows one member.
type apiServer struct {
	*bench
	url    string
	client *http.Client
}

// startAPIServer gives it a prefix of its own, since the keys that fill the cluster are not objects that it could decode.
func (b *bench) startAPIServer(a *rig.Agent) apiServer {
	tokens := filepath.Join(a.Dir, "tokens")
	check(os.WriteFile(tokens, []byte("open,admin,1,system:masters\n"), 0o600))
	key := b.ClientFile("client.key")
	cmd := b.command(filepath.Join(testenv.Root(), ".cache", "bin", "kube-apiserver"),
		"--etcd-servers="+a.URL(), "--etcd-prefix=/kubernetes",
		"--etcd-cafile="+b.ClientFile("ca.crt"), "--etcd-certfile="+b.ClientFile("client.crt"), "--etcd-keyfile="+key,
		"--advertise-address="+a.Address.String(), "--bind-address="+a.Address.String(), "--endpoint-reconciler-type=none",
		"--cert-dir="+filepath.Join(a.Dir, "certs"), "--token-auth-file="+tokens, "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=bench", "--service-account-key-file="+key, "--service-account-signing-key-file="+key)
	check(cmd.Start())
	b.ending = append(b.ending, func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s := apiServer{b, fmt.Sprintf("https://%s:6443", a.Address), &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}, // it signs its own certificate
	}}
	ctx, cancel := context.WithTimeout(b.ctx, 3*time.Minute)
	defer cancel()
	for s.call(http.MethodGet, "/readyz", "") != nil || s.create() != nil {
		check(ctx.Err())
		time.Sleep(200 * time.Millisecond)
	}
	return s
}

func (s apiServer) call(method, path, body string) error {
	request, _ := http.NewRequestWithContext(s.ctx, method, s.url+path, strings.NewReader(body))
	request.Header = http.Header{"Authorization": {"Bearer open"}, "Content-Type": {"application/json"}}
	reply, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if reply.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %.300s", reply.Status, text)
	}
	return err
}

func (s apiServer) create() error {
	return s.call(http.MethodPost, "/api/v1/namespaces/default/configmaps",
		fmt.Sprintf(`{"metadata":{"name":"made-at-%d"},"data":{"tea":"3"}}`, time.Now().UnixNano()))
}

// requests is what a client saw.
type requests struct {
	failed  int
	slowest time.Duration
}

// during creates objects one after another, and never retries, from a moment before do until a moment after.
func (s apiServer) during(what string, do func()) (saw requests) {
	var done atomic.Bool
	var client sync.WaitGroup
	client.Go(func() {
		for ; !done.Load() && s.ctx.Err() == nil; time.Sleep(3 * time.Millisecond) {
			began := time.Now()
			if err := s.create(); err != nil {
				saw.failed++
				fmt.Fprintf(os.Stderr, "  %s: at %s: %v\n", what, began.Format(time.StampMilli), err)
			}
			saw.slowest = max(saw.slowest, time.Since(began))
			if took := time.Since(began); took > 100*time.Millisecond && s.keepLogs != "" {
				fmt.Fprintf(os.Stderr, "  %s: at %s: a request took %s\n", what, began.Format(time.StampMilli), took)
			}
		}
	})
	defer client.Wait()
	defer done.Store(true)
	time.Sleep(200 * time.Millisecond)
	do()
	time.Sleep(time.Second)
	return saw
}
