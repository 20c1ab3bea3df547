package main

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

func TestServingBeyondLoopbackWarnsUnlessClientsAreChecked(t *testing.T) {
	for _, c := range []struct {
		at     string
		tls    pki.Files
		saying string
	}{
		{"127.0.0.1:1", pki.Files{}, ""}, {"[::1]:1", pki.Files{}, ""}, {"0.0.0.0:1", pki.Files{}, "in plain"},
		{"192.0.2.1:1", pki.Files{ServerCert: "c"}, "add --trusted-ca-file"}, {"192.0.2.1:1", pki.Files{ServerCert: "c", ClientCA: "a"}, ""},
	} {
		got := exposure(operator.Listen{At: netip.MustParseAddrPort(c.at), TLS: c.tls})
		if !strings.Contains(got, c.saying) || (got == "") != (c.saying == "") {
			t.Errorf("%s with %+v: got %q, want %q", c.at, c.tls, got, c.saying)
		}
	}
}
