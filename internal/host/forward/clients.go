package forward

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

// Client is one that has dialled this master's port. Agents are left out, and so is a client that another master passes on.
type Client struct {
	Address netip.Addr
	// Plain is true if it does not speak TLS. Certificates are those that it showed, if they could be seen.
	Plain        bool
	Certificates [][]byte
	// Idle is how long ago its last connection ended, and zero while it has one.
	Idle time.Duration
}

// Clients lists every client that the port has served during the last Watched.
type Clients struct {
	Watched time.Duration
	Seen    []Client
}

// mostClients bounds those that are remembered without a connection.
const mostClients = 1000

type clientKey struct {
	address         netip.Addr
	plain           bool
	certificateList string
}

type clientUse struct {
	connections int
	ended       time.Time
}

// clientLog remembers who has used the port. It is safe for concurrent use.
type clientLog struct {
	mu sync.Mutex
	// since is when the port was made, or the last use that has been forgotten.
	since time.Time
	uses  map[clientKey]*clientUse
}

// Clients returns who has used the port.
func (p *Port) Clients() Clients {
	l := &p.clients
	l.mu.Lock()
	defer l.mu.Unlock()
	all := Clients{Watched: time.Since(l.since)}
	for key, use := range l.uses {
		c := Client{Address: key.address, Plain: key.plain, Certificates: splitCertificates([]byte(key.certificateList))}
		if use.connections == 0 {
			c.Idle = max(time.Since(use.ended), 1)
		}
		all.Seen = append(all.Seen, c)
	}
	return all
}

func (l *clientLog) open(key clientKey) *clientUse {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.uses[key] == nil {
		l.makeRoom()
		l.uses[key] = &clientUse{}
	}
	l.uses[key].connections++
	return l.uses[key]
}

func (l *clientLog) close(use *clientUse) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use.connections--
	use.ended = time.Now()
}

func (l *clientLog) makeRoom() {
	if len(l.uses) < mostClients {
		return
	}
	var oldest *clientKey
	for key, use := range l.uses {
		if use.connections == 0 && (oldest == nil || use.ended.Before(l.uses[*oldest].ended)) {
			oldest = &key
		}
	}
	if oldest != nil {
		l.since = l.uses[*oldest].ended
		delete(l.uses, *oldest)
	}
}

// visit is one connection of a client's, which is logged from its first request on.
type visit struct {
	log     *clientLog
	address netip.Addr
	// handshake is nil for plain HTTP, and once the visit is logged.
	handshake *handshake
	use       *clientUse
}

// visit returns nil for a connection that is not a client's own.
func (l *clientLog) visit(client net.Conn, g greeting) *visit {
	if !g.fromClient() {
		return nil
	}
	v := &visit{log: l, address: client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()}
	if g.hello != nil {
		v.handshake = &handshake{}
		v.saw(g.hello)
	}
	return v
}

// saw takes what the client sends next.
func (v *visit) saw(data []byte) {
	switch {
	case v == nil || v.use != nil:
	case v.handshake == nil:
		v.use = v.log.open(clientKey{address: v.address, plain: true})
	case v.handshake.feed(data):
		v.use, v.handshake = v.log.open(clientKey{address: v.address, certificateList: string(v.handshake.certificateList())}), nil
	}
}

func (v *visit) end() {
	if v != nil && v.use != nil {
		v.log.close(v.use)
	}
}
