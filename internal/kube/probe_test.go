package kube

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestAnOverrideIsAskedWithTLS12WhereItAllowsThat(t *testing.T) {
	for _, lowest := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		var used atomic.Uint32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			used.Store(uint32(r.TLS.Version))
			_, _ = io.WriteString(w, `{"etcdserver":"2.3.8"}`)
		}))
		server.TLS, server.Config.ErrorLog = &tls.Config{MinVersion: lowest}, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		s := &APIServer{}
		s.CA = filepath.Join(t.TempDir(), "ca.crt")
		if err := os.WriteFile(s.CA, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
			t.Fatal(err)
		}
		if k, err := s.AskOverride(t.Context(), server.URL); err != nil || k.Needs != cluster.Etcd2 || used.Load() != uint32(lowest) {
			t.Errorf("from TLS %x on: %+v, %v, with %x", lowest, k, err, used.Load())
		}
	}
}
