// Package forward passes TCP connections from the real client port to the standby one, so that a
// committed generation takes writes without a restart. TLS passes through untouched.
package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Forwarder is a set of listeners and the connections that they have accepted.
type Forwarder struct {
	ctx       context.Context
	cancel    context.CancelFunc
	listeners []net.Listener
	workers   sync.WaitGroup
}

// Route leads from an address to listen on to one to dial.
type Route struct{ From, To netip.AddrPort }

// Listen forwards along every route, or along none.
func Listen(routes ...Route) (*Forwarder, error) {
	f := &Forwarder{}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	for _, route := range routes {
		l, err := net.Listen("tcp", route.From.String())
		if err != nil {
			f.Close()
			return nil, err
		}
		f.listeners = append(f.listeners, l)
		f.workers.Go(func() { f.accept(l, route.To) })
	}
	return f, nil
}

// Refuse closes the listeners, and keeps the open connections.
func (f *Forwarder) Refuse() {
	for _, l := range f.listeners {
		_ = l.Close()
	}
}

// Close closes the listeners and every connection.
func (f *Forwarder) Close() {
	f.Refuse()
	f.cancel()
	f.workers.Wait()
}

func (f *Forwarder) accept(l net.Listener, to netip.AddrPort) {
	for {
		switch client, err := l.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(10 * time.Millisecond) // The process may be out of file descriptors.
		default:
			f.workers.Go(func() { f.serve(client, to) })
		}
	}
}

func (f *Forwarder) serve(client net.Conn, to netip.AddrPort) {
	defer client.Close()
	server, err := (&net.Dialer{Timeout: time.Second}).DialContext(f.ctx, "tcp", to.String())
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(f.ctx, func() { _, _ = client.Close(), server.Close() })()
	f.workers.Go(func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	})
	_, _ = io.Copy(client, server)
}
