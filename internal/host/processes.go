package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/supervisor"
)

var errOwnDown = errors.New("this agent's own etcd is not running")

// process is an etcd that the supervisor runs, and the agent's hold on it.
type process struct {
	node.Process
	id     node.ID
	pid    int
	dir    cluster.Dir
	client *etcd.Client
	syncs  etcd.SyncTimer
	// gone is closed once it has exited. The lock of processes guards killed.
	gone   chan struct{}
	killed bool
}

// note is left with the supervisor, for whichever run of the agent finds the process. It is part of their protocol.
type note struct {
	node.Running
	GRPC, HTTP api
}

// api is a URL that etcd's certificate is good for, and where etcd really listens for it.
type api struct {
	URL string
	At  netip.AddrPort
}

func (n note) connect(ctx context.Context, address string) (net.Conn, error) {
	at := n.GRPC.At
	if http, err := url.Parse(n.HTTP.URL); err == nil && http.Host == address {
		at = n.HTTP.At
	}
	return (&net.Dialer{}).DialContext(ctx, "tcp", at.String())
}

// processes are the etcd processes that have not exited yet.
type processes struct {
	mu   sync.Mutex
	byID map[node.ID]*process
}

// get returns nil for a process that has gone.
func (ps *processes) get(id node.ID) *process {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.byID[id]
}

// change calls edit under the lock.
func (ps *processes) change(edit func()) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	edit()
}

// dying returns those that have been killed, and may hold their ports and files for a moment more.
func (ps *processes) dying() (dying []*process) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.byID {
		if p.killed {
			dying = append(dying, p)
		}
	}
	return dying
}

func (ps *processes) awaitDying() {
	for _, p := range ps.dying() {
		<-p.gone
	}
}

// attach takes hold of a process, and tells the node when it has exited.
func (a *agent) attach(running supervisor.Running) (node.Running, error) {
	var n note
	if err := json.Unmarshal(running.Note, &n); err != nil {
		return node.Running{}, fmt.Errorf("the supervisor's note on a running etcd: %w", err)
	}
	client, err := etcd.DialThrough(n.connect, n.GRPC.URL, n.HTTP.URL, n.Version, a.secure)
	if err != nil {
		return node.Running{}, err
	}
	p := &process{Process: n.Process, id: n.ID, pid: running.PID, dir: n.Dir, client: client, gone: make(chan struct{})}
	a.processes.change(func() { a.processes.byID[p.id] = p })
	a.waiting.Go(func() {
		exit, err := a.supervisor.Wait(running.ID)
		client.Close()
		a.processes.change(func() { delete(a.processes.byID, p.id) })
		close(p.gone)
		if err == nil { // or this run has ended
			a.workers.post(node.Exited{Process: p.id, Exit: exit})
		}
	})
	n.Forwarding = running.Open && n.Setup.Standby
	return n.Running, nil
}

// attachAll takes hold of the processes that earlier runs have left, and returns which ports they leave to be tried.
func (a *agent) attachAll(left []supervisor.Running) (free node.InspectMaster, err error) {
	free = node.InspectMaster{RealPorts: len(left) == 0, StandbyPorts: true}
	for _, process := range left {
		running, err := a.attach(process)
		if err != nil {
			return free, err
		}
		a.known, free.StandbyPorts = append(a.known, running), free.StandbyPorts && !running.Setup.Standby
		a.log.Info("etcd "+running.Version.String()+" is running already", "dir", running.Dir)
	}
	return free, nil
}
