package forward

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const bufferBytes = 32 << 10

// target is somewhere that a connection can be led.
type target struct {
	// tlsAt is as [Route.TLSTo].
	at, tlsAt netip.AddrPort
	token     cluster.Token
	// own is nil for another master's port.
	own *Member
	// shared is true if another member could serve the connection as well.
	shared bool
}

// link is a client's connection, and the one that it is passed on to.
type link struct {
	target
	server net.Conn
	// client is nil until the server has been settled on. The port's lock guards it.
	client net.Conn
	// active is set whenever something passes.
	active atomic.Bool
}

func (l *link) cut() {
	_ = l.server.Close()
	if l.client != nil {
		_ = l.client.Close()
	}
}

func (p *Port) serve(client net.Conn, at netip.AddrPort) {
	defer client.Close()
	defer context.AfterFunc(p.ctx, func() { _ = client.Close() })()
	fromClient := bufio.NewReaderSize(newSocket(client), bufferBytes)
	g, err := readGreeting(fromClient)
	if err != nil {
		return
	}
	for deadline := time.Now().Add(holdFor); p.ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for _, t := range p.targets(at, g) {
			if p.try(t, g, client, fromClient) {
				return
			}
		}
		if !g.fromClient() || time.Now().After(deadline) {
			return
		}
	}
}

// targets returns where a connection may be led, best first.
func (p *Port) targets(at netip.AddrPort, g greeting) []target {
	p.mu.Lock()
	defer p.mu.Unlock()
	routes := p.detour.Routes
	if p.own != nil {
		routes = p.own.Routes
	}
	i := slices.IndexFunc(routes, func(r Route) bool { return r.From == at })
	if i < 0 {
		return nil
	}
	route := routes[i]
	var own, others []target
	if p.own != nil {
		own = []target{{at: route.To, tlsAt: route.TLSTo, token: p.own.Token, own: p.own, shared: route.Shared && !g.agent}}
	}
	for _, other := range p.others() {
		others = append(others, target{at: other, token: p.token(), shared: true})
	}
	switch {
	case g.forwarded != "" && (g.forwarded != p.token() || !p.ownServes()):
		return nil
	case !g.fromClient() || !route.Shared:
		return own
	case p.ownServes():
		return append(own, others...)
	}
	return append(others, own...)
}

// try passes a connection on to a target until either side ends it. It reports false if the target has not taken it,
// and then nothing of the client's has been used up.
func (p *Port) try(t target, g greeting, client net.Conn, fromClient *bufio.Reader) bool {
	if t.tlsAt.IsValid() && !g.fromClient() {
		// What the caller speaks shows only after the answer. It dials again, or tries another master, if the member then fails it.
		_, _ = client.Write([]byte{accepted})
		inner, err := readGreeting(fromClient)
		if err != nil || !inner.fromClient() {
			return false
		}
		g.hello, g.answered = inner.hello, true
	}
	if t.tlsAt.IsValid() && g.hello != nil {
		t.at = t.tlsAt
	}
	server, err := (&net.Dialer{Timeout: greetWithin}).DialContext(p.ctx, "tcp", t.at.String())
	if err != nil {
		return false
	}
	l := &link{target: t, server: server}
	defer p.remove(l)
	if !p.add(l) {
		return false
	}
	if t.own == nil {
		ctx, stop := context.WithCancel(p.ctx)
		defer stop()
		p.workers.Go(func() { p.endWhenDue(ctx, l) })
	}
	fromServer := bufio.NewReaderSize(newSocket(server), bufferBytes)
	if l.begin(g, fromServer) != nil {
		return false
	}
	p.mu.Lock()
	l.client = client
	p.mu.Unlock()
	if !g.fromClient() && !g.answered {
		_, _ = client.Write([]byte{accepted})
	}
	p.workers.Go(func() {
		visit := p.clients.visit(client, g)
		defer visit.end()
		p.pass(l, fromClient, newSocket(server), t.own != nil && !g.agent, visit)
		_ = server.(*net.TCPConn).CloseWrite()
	})
	p.pass(l, fromServer, newSocket(client), false, nil)
	return true
}

// begin returns once the server has shown that it is there, where that can be found out without sending a request.
// An etcd that is being killed still takes connections.
func (l *link) begin(g greeting, fromServer *bufio.Reader) error {
	if l.own == nil {
		_ = l.server.SetDeadline(time.Now().Add(greetWithin))
		if err := greet(l.server, forwardedPrefix+string(l.token)+"\n"); err != nil {
			return err
		}
		_ = l.server.SetDeadline(time.Time{})
	}
	if g.hello == nil {
		return nil
	}
	if _, err := l.server.Write(g.hello); err != nil {
		return err
	}
	_, err := fromServer.Peek(1)
	return err
}

// add reports false if the port has ceased to lead to the link's target while that was dialled.
func (p *Port) add(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links[l] = true
	return p.ctx.Err() == nil && l.token == p.token() && (l.own == nil || l.own == p.own)
}

func (p *Port) remove(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = l.server.Close()
	delete(p.links, l)
}

// pass copies one direction until it ends. The visit may be nil.
func (p *Port) pass(l *link, from *bufio.Reader, to net.Conn, pauses bool, visit *visit) {
	for {
		if _, err := from.Peek(1); err != nil {
			return
		}
		if resumed := p.resumed.Load(); pauses && resumed != nil {
			<-*resumed
		}
		l.active.Store(true)
		data, _ := from.Peek(from.Buffered())
		visit.saw(data)
		if _, err := to.Write(data); err != nil {
			return
		}
		_, _ = from.Discard(len(data))
	}
}

// endWhenDue cuts a link to another master, so that its client dials again: once this master's member is back and the
// link is quiet, or once that master has ceased to serve. A busy link stays, since cutting it would fail a request.
func (p *Port) endWhenDue(ctx context.Context, l *link) {
	const quietSeconds, goneSeconds = 3, 5
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	for quiet, gone := 1, 1; ; quiet, gone = quiet+1, gone+1 {
		select {
		case <-ctx.Done():
			return
		case <-seconds.C:
		}
		if l.active.Swap(false) {
			quiet = 0
		}
		p.mu.Lock()
		others := p.others()
		if slices.Contains(others, l.at) {
			gone = 0
		}
		if p.ownServes() && quiet >= quietSeconds || gone >= goneSeconds && (p.ownServes() || len(others) > 0) {
			l.cut()
		}
		p.mu.Unlock()
	}
}
