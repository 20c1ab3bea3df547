// Package monitor is an agent's read-only HTTP server: probes, the status, and Prometheus metrics.
package monitor

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// stuckAfter is how long the agent's loop may stand still before it counts as dead.
const stuckAfter = time.Minute

// Snapshot is what the agent knew at one moment.
type Snapshot struct {
	At time.Time
	// Status is the leader's if one is reachable, and otherwise this agent's own, marked stale.
	Status       cluster.Status
	Leading      bool
	Own          cluster.Instance
	Quota        int64
	History      []cluster.Outcome
	Settings     cluster.Settings
	Certificates pki.State
}

// Monitor serves the latest Snapshot. It is safe for concurrent use.
type Monitor struct {
	latest                                                atomic.Pointer[Snapshot]
	storeRequests, storeErrors, dnsErrors, backupFailures atomic.Int64
	started                                               time.Time
	server                                                *http.Server
}

// New returns a Monitor that does not listen yet.
func New() *Monitor {
	m := &Monitor{started: time.Now()}
	m.Show(Snapshot{At: time.Now(), Status: cluster.Status{Format: cluster.Format, Stale: true, Code: cluster.CodeStarting}})
	registry := prometheus.NewRegistry() // The default registry is full of the embedded etcd's metrics.
	registry.MustRegister(collector{m}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	routes.HandleFunc("GET /healthz", m.healthz)
	routes.HandleFunc("GET /readyz", m.readyz)
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(m.latest.Load().Status)
	})
	m.server = &http.Server{
		Handler: routes, MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	return m
}

// Listen serves until Close, at addr and on its port of 127.0.0.1. The probes of a static pod dial the second,
// because its manifest is written before the agent has picked an address.
func (m *Monitor) Listen(addr netip.AddrPort) error {
	if err := m.serve(addr); err != nil {
		return err
	}
	if ip := addr.Addr(); !ip.Is4() || !ip.IsLoopback() {
		// This may fail, since two agents can share a port if each was given an address. Their probes then dial that address.
		_ = m.serve(netip.AddrPortFrom(cluster.Localhost, addr.Port()))
	}
	return nil
}

func (m *Monitor) serve(addr netip.AddrPort) error {
	l, err := net.Listen("tcp", addr.String())
	if err == nil {
		go m.server.Serve(l) //nolint:errcheck // it ends with Close
	}
	return err
}

// Close stops serving.
func (m *Monitor) Close() { _ = m.server.Close() }

// Show replaces what is served.
func (m *Monitor) Show(s Snapshot) {
	s.Status = s.Status.WithCodes()
	m.latest.Store(&s)
}

// StoreRequest counts one call to the store.
func (m *Monitor) StoreRequest(failed bool) {
	m.storeRequests.Add(1)
	if failed {
		m.storeErrors.Add(1)
	}
}

// DNSFailed counts one failure to update the hosts file or Route53.
func (m *Monitor) DNSFailed() { m.dnsErrors.Add(1) }

// BackupFailed counts one backup that could not be taken or verified.
func (m *Monitor) BackupFailed() { m.backupFailures.Add(1) }

// healthz depends only on the agent itself. A restart of the pod fixes neither the store nor a peer, and takes etcd down.
func (m *Monitor) healthz(w http.ResponseWriter, _ *http.Request) {
	if time.Since(m.latest.Load().At) > stuckAfter {
		http.Error(w, "the agent's loop is stuck", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// readyz says whether clients can use this master. It ignores backups: an outage of the store must not take every
// master out of a load balancer.
func (m *Monitor) readyz(w http.ResponseWriter, _ *http.Request) {
	s := m.latest.Load()
	switch health := s.Own.Health; {
	case !s.Own.Up || !health.Serving:
		http.Error(w, "this master's etcd is not serving", http.StatusServiceUnavailable)
	case health.NoSpace || s.Status.Problems.Has(cluster.CodeNoSpace):
		http.Error(w, "etcd refuses writes, because it has raised a NOSPACE alarm", http.StatusServiceUnavailable)
	case health.Corrupt || s.Status.Problems.Has(cluster.CodeCorruptAlarm):
		http.Error(w, "etcd refuses writes, because it has raised a CORRUPT alarm", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}
