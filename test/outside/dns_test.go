package outside

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/pkg/dns"
)

func TestANameIsPublishedInAHostsFileAndRemoved(t *testing.T) {
	const others = "127.0.0.1 localhost\n"
	hosts := dns.HostsFile{Path: filepath.Join(t.TempDir(), "hosts"), Owner: "outside"}
	must(t, os.WriteFile(hosts.Path, []byte(others), 0o600))
	name, err := dns.ParseHost("Etcd-A.internal.example.test.")
	must(t, err)
	address := netip.MustParseAddr("192.0.2.1")

	result, err := hosts.Sync(t.Context(), dns.Table{name: address})
	must(t, err)
	if got, _ := hosts.Lookup("etcd-a.internal.example.test"); !result.Changed || got != address {
		t.Fatalf("after %+v, the name leads to %s", result, got)
	}
	_, err = hosts.Sync(t.Context(), nil)
	must(t, err)
	if left, err := os.ReadFile(hosts.Path); err != nil || string(left) != others {
		t.Fatalf("the file is left as %q, %v", left, err)
	}
}
