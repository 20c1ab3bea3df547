package forward

import (
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestForwardsUntilClosed(t *testing.T) {
	addr := testenv.Addr(t)
	from, to := netip.AddrPortFrom(addr, 2379), netip.AddrPortFrom(addr, 3994)
	echo, err := net.Listen("tcp", to.String())
	testenv.Must(t, err)
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
		}
	}()
	if _, err := Listen(Route{from, to}, Route{to, to}); err == nil {
		t.Fatal("listened on a port that is taken")
	}
	f, err := Listen(Route{from, to})
	testenv.Must(t, err)
	conn, err := net.Dial("tcp", from.String())
	testenv.Must(t, err)
	defer conn.Close()
	_, _ = conn.Write([]byte("x"))
	got := make([]byte, 1)
	if _, err := conn.Read(got); err != nil || got[0] != 'x' {
		t.Fatalf("read %q, %v", got, err)
	}
	f.Close()
	if _, err := conn.Read(got); err == nil {
		t.Fatal("the connection outlived the forwarder")
	}
	l, err := net.Listen("tcp", from.String())
	testenv.Must(t, err)
	_ = l.Close()
}
