package gossip

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func start(t *testing.T, c Config) *Node {
	t.Helper()
	if !c.Bind.IsValid() {
		c.Bind = netip.AddrPortFrom(testenv.Addr(t), 3996)
	}
	n, err := Start(c)
	testenv.Must(t, err)
	n.Publish([]byte("1"))
	t.Cleanup(func() { crash(n) })
	return n
}

func crash(n *Node) {
	_ = n.list.Shutdown()
	n.cancel()
}

func sees(t *testing.T, n *Node, want string) {
	t.Helper()
	testenv.Eventually(t, 30*time.Second, func() error {
		var got []string
		for _, p := range n.Peers() {
			got = append(got, p.Name+"="+string(p.State))
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("%s sees %v, want %s", n.id, got, want)
		}
		return nil
	})
}

func TestStateDeathAndReturn(t *testing.T) {
	t.Parallel()
	a, b, c := start(t, Config{Name: "a"}), start(t, Config{Name: "b"}), start(t, Config{Name: "c"})
	a.Seek([]netip.AddrPort{a.bind, b.bind, c.bind})
	sees(t, b, "a=1 c=1")
	for i := range 100 {
		c.Publish(fmt.Append(nil, i))
	}
	sees(t, a, "b=1 c=99")
	crash(c)
	sees(t, a, "b=1")
	sees(t, b, "a=1")

	// c knows of nobody, so only a's timer can bring the two halves together.
	c = start(t, Config{Name: "c", Bind: c.bind})
	sees(t, c, "a=1 b=1")
	testenv.Must(t, b.Close())
	sees(t, a, "c=1")
}

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestNodesOfOtherClustersAreKeptOutAndToldWhy(t *testing.T) {
	t.Parallel()
	key := func(b byte) [][]byte { return [][]byte{bytes.Repeat([]byte{b}, 32)} }
	own := start(t, Config{Name: "a", Label: "main", Keys: key(1)})
	for _, c := range []struct {
		Config
		want string
	}{
		{Config{Label: "main", Keys: key(2)}, "another gossip key"},
		{Config{Label: "main"}, "another gossip key"},
		{Config{Label: "events", Keys: key(1)}, "another cluster"},
	} {
		log := make(lines, 10)
		c.Name, c.Logger = "x", slog.New(slog.NewTextHandler(log, nil))
		outsider := start(t, c.Config)
		outsider.Seek([]netip.AddrPort{own.bind})
		if line := <-log; !strings.Contains(line, c.want) || len(outsider.Peers())+len(own.Peers()) > 0 {
			t.Errorf("logged %q, want %q; a sees %v", line, c.want, own.Peers())
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(message{"a/1", 7, []byte("x\ny")}.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, ok := decode(b); ok && !bytes.Equal(m.encode(), b) {
			t.Fatalf("%q came back as %q", b, m.encode())
		}
	})
}
