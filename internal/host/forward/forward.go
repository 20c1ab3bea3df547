// Package forward is the real client port. It passes TCP connections on to this master's etcd, and while that cannot
// serve them, to another member of the same generation. TLS passes through untouched.
package forward

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	// holdFor is how long the port stays open with nothing behind it, and how long a new connection waits there.
	// A client that is refused backs off for a second or more, whereas one that waits is served as soon as it can be.
	holdFor = 3 * time.Second
	// longestPause ends a pause that the agent does not, as when it has died.
	longestPause = 500 * time.Millisecond
)

// Route leads from an address that clients dial to one where this master's etcd listens.
type Route struct {
	From, To netip.AddrPort
	// TLSTo, if it is set, takes the connections that begin with a TLS handshake, and leaves To those in plain HTTP.
	TLSTo netip.AddrPort
	// Shared is true if the other members' client ports speak the same protocol, and so can stand in.
	Shared bool
	// Optional is true if a failure to listen is no error.
	Optional bool
}

// Member is this master's etcd.
type Member struct {
	Token  cluster.Token
	Routes []Route
}

// Detour says who else can serve the clients. Its routes lead nowhere: they say where to listen while no member runs.
type Detour struct {
	cluster.Routing
	Routes []Route
}

// Port is a set of listeners and the connections that they have accepted. It is safe for concurrent use.
type Port struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// resumed is nil except in a pause, whose end closes it.
	resumed atomic.Pointer[chan struct{}]
	clients clientLog

	mu        sync.Mutex
	own       *Member
	detour    Detour
	listeners map[netip.AddrPort]net.Listener
	links     map[*link]bool
	// changes counts the calls that may have given the port, or taken from it, somewhere to lead.
	changes int
}

// New returns a port that does not listen yet.
func New() *Port {
	p := &Port{listeners: map[netip.AddrPort]net.Listener{}, links: map[*link]bool{}}
	p.clients.since, p.clients.uses = time.Now(), map[clientKey]*clientUse{}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close closes the listeners and every connection.
func (p *Port) Close() {
	p.mu.Lock()
	p.own, p.detour = nil, Detour{}
	p.cancel()
	_ = p.listen(nil)
	p.cut(func(*link) bool { return true })
	p.mu.Unlock()
	p.workers.Wait()
}

// Open leads the port to a member, in place of any other.
func (p *Port) Open(m *Member) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed()
	if err := p.listen(m.Routes); err != nil {
		return err
	}
	p.own = m
	p.cut(func(l *link) bool { return l.own != nil && l.own != m })
	return nil
}

// Withdraw leads no new connection to a member.
func (p *Port) Withdraw(m *Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.own == m {
		p.own = nil
		p.changed()
	}
}

// Drain withdraws a member, gives its connections some time to end, and cuts the rest.
func (p *Port) Drain(m *Member, within time.Duration) {
	p.Withdraw(m)
	toMember := func(l *link) bool { return l.own == m }
	for deadline := time.Now().Add(within); time.Now().Before(deadline) && p.has(toMember); {
		time.Sleep(5 * time.Millisecond)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut(toMember)
}

// SetDetour replaces the detour. If the port cannot be opened for it, its clients are refused, as they are without one.
func (p *Port) SetDetour(d Detour) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.Pause != p.detour.Pause {
		p.pause(d.Pause)
	}
	p.detour = d
	if p.own == nil && len(d.Others) > 0 {
		_ = p.listen(d.Routes)
	}
	if d.Evict && len(p.others()) > 0 {
		p.cut(func(l *link) bool { return l.own != nil && l.shared })
	}
	p.changed()
}

// Listening returns the addresses that the port holds.
func (p *Port) Listening() []netip.AddrPort {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.listeners))
}

func (p *Port) has(match func(*link) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		if match(l) {
			return true
		}
	}
	return false
}

// The methods below need the lock.

// token is that of the generation which the port serves.
func (p *Port) token() cluster.Token {
	if p.own != nil {
		return p.own.Token
	}
	return p.detour.Token
}

// others returns nobody if the detour is for another generation than the member's: safety rule 1.
func (p *Port) others() []netip.AddrPort {
	if p.detour.Token != p.token() {
		return nil
	}
	return p.detour.Others
}

// ownServes reports whether this master's member is the first choice for new clients.
func (p *Port) ownServes() bool {
	return p.own != nil && (!p.detour.Divert || p.detour.Token != p.own.Token)
}

func (p *Port) changed() {
	p.cut(func(l *link) bool { return l.own == nil && l.token != p.token() })
	p.changes++
	if p.own != nil || len(p.others()) > 0 || len(p.listeners) == 0 {
		return
	}
	changes := p.changes
	time.AfterFunc(holdFor, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.changes == changes {
			_ = p.listen(nil)
		}
	})
}

func (p *Port) cut(match func(*link) bool) {
	for l := range p.links {
		if match(l) {
			l.cut()
			delete(p.links, l)
		}
	}
}

// listen makes the listeners those of the routes.
func (p *Port) listen(routes []Route) error {
	for at, listener := range p.listeners {
		if !slices.ContainsFunc(routes, func(r Route) bool { return r.From == at }) {
			_ = listener.Close()
			delete(p.listeners, at)
		}
	}
	for _, route := range routes {
		if p.listeners[route.From] != nil {
			continue
		}
		listener, err := net.Listen("tcp", route.From.String())
		if err != nil && !route.Optional {
			return err
		} else if err == nil {
			p.listeners[route.From] = listener
			p.workers.Go(func() { p.accept(listener, route.From) })
		}
	}
	return nil
}

func (p *Port) accept(listener net.Listener, at netip.AddrPort) {
	for {
		switch client, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(10 * time.Millisecond) // The process may be out of file descriptors.
		default:
			p.workers.Go(func() { p.serve(client, at) })
		}
	}
}

// pause begins or ends a time in which nothing that clients send is passed to this master's member.
func (p *Port) pause(on bool) {
	end := func(resumed *chan struct{}) {
		if resumed != nil && p.resumed.CompareAndSwap(resumed, nil) {
			close(*resumed)
		}
	}
	end(p.resumed.Load())
	if on {
		resumed := new(make(chan struct{}))
		p.resumed.Store(resumed)
		time.AfterFunc(longestPause, func() { end(resumed) })
	}
}
