// Package outside uses each of etcd-pilot's four public packages as another program would.
package outside

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

func TestMain(m *testing.M) {
	agent.RunEtcdIfAsked() // this program is also the etcd that its agents run
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bounded returns a context that ends a test that hangs.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// loopback returns one of eight million loopback addresses that etcd-pilot's own tests leave alone.
func loopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(128 + rand.N(127)), byte(rand.N(256)), byte(1 + rand.N(254))})
}
