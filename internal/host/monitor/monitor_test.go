package monitor_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestProbesReachAnAgentOnLocalhost(t *testing.T) {
	own, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("needs ::1, as an address other than 127.0.0.1: %v", err)
	}
	testenv.Must(t, own.Close())
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	port := netip.MustParseAddrPort(free.Addr().String()).Port()
	testenv.Must(t, free.Close())

	m := monitor.New()
	testenv.Must(t, m.Listen(netip.AddrPortFrom(netip.IPv6Loopback(), port)))
	defer m.Close()
	for _, host := range []string{"[::1]", "127.0.0.1"} {
		reply, err := http.Get(fmt.Sprintf("http://%s:%d/healthz", host, port))
		testenv.Must(t, err)
		testenv.Must(t, reply.Body.Close())
		if reply.StatusCode != http.StatusOK {
			t.Errorf("%s: %s", host, reply.Status)
		}
	}
}
