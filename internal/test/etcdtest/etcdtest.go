// Package etcdtest runs a real one-member etcd for a test.
package etcdtest

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// V3Versions has one release of each 3.x minor.
var V3Versions = []string{"3.1.12", "3.2.21", "3.3.15", "3.4.16", "3.5.36", "3.6.17", etcd.LinkedVersion.String()}

// Member is a running etcd and a client of it.
type Member struct {
	*etcd.Client
	Process *etcd.Process
	Binary  etcd.Binary
	Config  etcd.Config
}

// Binary finds a version, or skips t. For the linked-in one, TestMain must call [etcd.RunLinkedIfAsked].
func Binary(t testing.TB, version string) etcd.Binary {
	t.Helper()
	if version != etcd.LinkedVersion.String() {
		testenv.Etcd(t, version)
	}
	b, ok := etcd.Pick(catalog.Scan(t.Context()), cluster.MustVersion(version))
	if !ok {
		t.Fatalf("etcd %s does not run", version)
	}
	return b
}

var catalog = etcd.Catalog{Dirs: []string{testenv.EtcdDir()}}

// Start bootstraps a member from a seed and runs it, with the v2 API on if the version has one.
func Start(t testing.TB, version string, seed etcd.Seed, flags ...etcd.Flag) *Member {
	t.Helper()
	addr, dir := testenv.Addr(t), t.TempDir()
	clients := etcd.URLs(cluster.HTTP, netip.AddrPortFrom(addr, 2379))
	peers := etcd.URLs(cluster.HTTP, netip.AddrPortFrom(addr, 2380))
	m := &Member{Binary: Binary(t, version), Config: etcd.Config{
		Identity: etcd.Identity{Name: "a", Token: "test", Peers: map[cluster.Name]string{"a": peers[0]}},
		DataDir:  filepath.Join(dir, "data"), ListenClients: clients, ListenPeers: peers, ClientURL: clients[0], V2: cluster.V2Serve,
		Flags: append([]etcd.Flag{{Name: "heartbeat-interval", Value: "10"}, {Name: "election-timeout", Value: "100"}}, flags...),
	}}
	testenv.Must(t, seed.Bootstrap(m.Config.DataDir, dir, m.Binary.Version, m.Config.Identity))
	var err error
	m.Client, err = etcd.Dial(clients[0], m.Binary.Version, nil)
	testenv.Must(t, err)
	t.Cleanup(m.Close)
	m.Run(t)
	return m
}

// Run starts the member from its data, and waits until it serves.
func (m *Member) Run(t testing.TB) {
	t.Helper()
	p, err := etcd.Start(t.Context(), m.Binary, m.Config)
	testenv.Must(t, err)
	m.Process = p
	t.Cleanup(func() { p.Stop(0) })
	testenv.Eventually(t, time.Minute, func() error {
		select {
		case <-p.Done():
			t.Fatalf("etcd %s: %s", p.Version, p.Exit().Reason)
		default:
		}
		if h := m.Health(t.Context()); !h.Serving {
			return errors.New(h.Problem)
		}
		return nil
	})
}

// Source is the running member's v2 files.
func (m *Member) Source() etcdv2.Source {
	return etcdv2.Source{DataDir: m.Config.DataDir, Version: m.Binary.Version, Probe: m.ProbeV2}
}

// V2 makes any request of the v2 keys API, and returns the reply for the caller to close.
func (m *Member) V2(t testing.TB, method, key, query string) *http.Response {
	t.Helper()
	target, body := m.Config.ClientURL+"/v2/keys"+(&url.URL{Path: key}).EscapedPath(), query
	if method == http.MethodGet || method == http.MethodDelete {
		target, body = target+"?"+query, ""
	}
	request, err := http.NewRequestWithContext(t.Context(), method, target, strings.NewReader(body))
	testenv.Must(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	return reply
}
