package forward

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// master is a client port, and a server behind it that answers every line with its name.
type master struct {
	*Port
	at     netip.AddrPort
	member *Member
	server net.Listener
}

func newMaster(t *testing.T, name string, token cluster.Token) master {
	address := testenv.Addr(t)
	m := master{Port: New(), at: netip.AddrPortFrom(address, 2379)}
	behind := netip.AddrPortFrom(address, 3994)
	m.member = &Member{Token: token, Routes: []Route{{From: m.at, To: behind, Shared: true}}}
	var err error
	m.server, err = net.Listen("tcp", behind.String())
	testenv.Must(t, err)
	t.Cleanup(func() { _ = m.server.Close() })
	t.Cleanup(m.Close)
	go func() {
		for conn, err := m.server.Accept(); err == nil; conn, err = m.server.Accept() {
			go func() {
				defer conn.Close()
				for lines := bufio.NewScanner(conn); lines.Scan() && name != ""; {
					_, _ = io.WriteString(conn, name)
				}
			}()
		}
	}()
	testenv.Must(t, m.Open(m.member))
	return m
}

func (m master) detour(r cluster.Routing, others ...master) {
	r.Token = m.member.Token
	for _, other := range others {
		r.Others = append(r.Others, other.at)
	}
	m.SetDetour(Detour{Routing: r, Routes: []Route{{From: m.at, Shared: true}}})
}

func (m master) dial(t *testing.T) net.Conn {
	conn, err := net.Dial("tcp", m.at.String())
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// answer returns the name of whoever answers, or "" if the connection ends first.
func answer(conn net.Conn) string {
	name := make([]byte, 1)
	n, _ := conn.Read(name)
	return string(name[:n])
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	_, _ = io.WriteString(conn, "who\n")
	if got := answer(conn); got != want {
		t.Fatalf("%q answered, want %q", got, want)
	}
}

func TestClientsGoToAnotherMemberAndComeBack(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "a", "g1"), newMaster(t, "b", "g1")
	a.detour(cluster.Routing{}, b)
	before := a.dial(t)
	expect(t, before, "a")

	a.Withdraw(a.member)
	meanwhile := a.dial(t)
	expect(t, meanwhile, "b")
	expect(t, before, "a")
	a.Drain(a.member, 0)
	expect(t, before, "")

	testenv.Must(t, a.Open(a.member))
	expect(t, a.dial(t), "a")
	expect(t, meanwhile, "b")
	if got := answer(meanwhile); got != "" { // once it has been quiet for a while
		t.Fatalf("%q answered unasked", got)
	}
}

func TestNothingIsForwardedToAnotherGeneration(t *testing.T) {
	t.Parallel()
	a, b, next := newMaster(t, "a", "g1"), newMaster(t, "b", "g1"), newMaster(t, "n", "g2")
	a.detour(cluster.Routing{Divert: true}, next, b)
	forwarded := a.dial(t)
	expect(t, forwarded, "b")

	testenv.Must(t, a.Open(&Member{Token: "g2", Routes: a.member.Routes}))
	expect(t, forwarded, "")
	expect(t, a.dial(t), "a")
}

func TestAConnectionIsForwardedOnlyOnce(t *testing.T) {
	t.Parallel()
	a, b, c := newMaster(t, "a", "g1"), newMaster(t, "b", "g1"), newMaster(t, "c", "g1")
	a.detour(cluster.Routing{Divert: true}, b)
	b.detour(cluster.Routing{Divert: true}, c)
	expect(t, a.dial(t), "a")
}

func TestAnAgentReachesTheMemberOrNothing(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "a", "g1"), newMaster(t, "b", "g1")
	client := a.dial(t)
	expect(t, client, "a")
	agent, err := DialMember(t.Context(), a.at.String())
	testenv.Must(t, err)
	defer agent.Close()
	a.detour(cluster.Routing{Divert: true, Evict: true}, b)
	expect(t, client, "")
	expect(t, agent, "a")

	a.Withdraw(a.member)
	if _, err := DialMember(t.Context(), a.at.String()); err == nil {
		t.Fatal("an agent was let through to a master that has no member")
	}
}

func TestOnlyAHandshakeIsTriedTwice(t *testing.T) {
	t.Parallel()
	dying, b := newMaster(t, "", "g1"), newMaster(t, "b", "g1")
	dying.detour(cluster.Routing{}, b)
	expect(t, dying.dial(t), "")

	conn := dying.dial(t)
	_, _ = conn.Write([]byte{tlsHandshake, 3, 1, 0, 1, '\n'})
	if got := answer(conn); got != "b" {
		t.Fatalf("%q answered the handshake", got)
	}
}

func TestAClientWaitsForTheNextMember(t *testing.T) {
	t.Parallel()
	a := newMaster(t, "a", "g1")
	a.Withdraw(a.member)
	conn := a.dial(t)
	_, _ = io.WriteString(conn, "who\n")
	testenv.Must(t, a.Open(a.member))
	if got := answer(conn); got != "a" {
		t.Fatalf("%q answered", got)
	}

	a.Withdraw(a.member)
	for len(a.Listening()) > 0 {
		time.Sleep(50 * time.Millisecond)
	}
	l, err := net.Listen("tcp", a.at.String())
	testenv.Must(t, err)
	defer l.Close()
	if a.Open(a.member) == nil {
		t.Fatal("it listened on a port that is taken")
	}
}

func TestAPauseHoldsClientsBackAndEndsByItself(t *testing.T) {
	t.Parallel()
	a := newMaster(t, "a", "g1")
	conn := a.dial(t)
	expect(t, conn, "a")
	a.detour(cluster.Routing{Pause: true})
	expect(t, conn, "a")
	if a.resumed.Load() != nil {
		t.Fatal("a request passed during the pause")
	}
}

func FuzzGreeting(f *testing.F) {
	for _, seed := range []string{agentLine, forwardedPrefix + "g1\nGET", "\x16\x03\x01\x00\x01x", "GET /version", "\x00\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		in := bufio.NewReader(bytes.NewReader(sent))
		g, err := readGreeting(in)
		rest, _ := io.ReadAll(in)
		if err == nil && g.fromClient() && !bytes.Equal(append(g.hello, rest...), sent) {
			t.Fatalf("of a client's %q, %q and %q are passed on", sent, g.hello, rest)
		}
	})
}

// One address takes both protocols, also for a client that another master passes on, and only the first master notes the client.
func TestTLSIsToldFromPlainHTTPAndClientsAreNoted(t *testing.T) {
	t.Parallel()
	a, b := newMaster(t, "a", "g1"), newMaster(t, "b", "g1")
	secure := httptest.NewUnstartedServer(http.NotFoundHandler())
	secure.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	secure.StartTLS()
	defer secure.Close()
	b.member.Routes[0].TLSTo = secure.Listener.Addr().(*net.TCPAddr).AddrPort()
	testenv.Must(t, b.Open(b.member))
	a.detour(cluster.Routing{Divert: true}, b)

	expect(t, a.dial(t), "b")
	own := secure.TLS.Certificates
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		conn := tls.Client(a.dial(t), &tls.Config{InsecureSkipVerify: true, MaxVersion: version, Certificates: own})
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: etcd\r\n\r\n")
		if got := answer(conn); got != "H" {
			t.Fatalf("with TLS %x, the answer begins with %q", version, got)
		}
	}
	var seen []string
	for _, c := range slices.Concat(a.Clients().Seen, b.Clients().Seen) {
		shown := slices.EqualFunc(c.Certificates, own[0].Certificate, bytes.Equal)
		seen = append(seen, fmt.Sprintf("plain %v, shown %v, idle %s", c.Plain, shown, c.Idle))
	}
	slices.Sort(seen)
	want := []string{"plain false, shown false, idle 0s", "plain false, shown true, idle 0s", "plain true, shown false, idle 0s"}
	if !slices.Equal(seen, want) {
		t.Fatalf("the ports have noted %q", seen)
	}
}

func TestAHandshakeThatIsCutShortShowsNoCertificate(t *testing.T) {
	message := []byte{certificateMessage, 0, 0, 8, 0, 0, 5, 0, 0, 2, 'o', 'k'}
	for length := range len(message) + 1 {
		h := &handshake{}
		for _, b := range slices.Concat([]byte{tlsHandshake, 3, 3, 0, byte(length)}, message[:length]) {
			h.feed([]byte{b})
		}
		if shown := splitCertificates(h.certificateList()); (len(shown) == 1 && string(shown[0]) == "ok") != (length == len(message)) {
			t.Errorf("%d bytes show %q", length, shown)
		}
	}
}
