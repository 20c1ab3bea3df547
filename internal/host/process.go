package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

var errOwnDown = errors.New("this agent's own etcd is not running")

// process is a running etcd, and the agent's hold on it.
type process struct {
	*etcd.Process
	dir    cluster.Dir
	client *etcd.Client

	// The lock of processes guards these. The forwarder is nil unless the real client port leads here.
	forwarder *forward.Forwarder
	killed    bool
}

// processes are those that have not gone yet.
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

// change calls edit under the lock, and reports false if the process has gone.
func (ps *processes) change(id node.ID, edit func(*process)) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.byID[id]
	if p != nil {
		edit(p)
	}
	return p != nil
}

func (ps *processes) add(id node.ID, p *process) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.byID[id] = p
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
		p.Exit()
	}
}

// takeForwarder leaves it to the caller to close, and returns nil if there is none.
func (ps *processes) takeForwarder(id node.ID) (f *forward.Forwarder) {
	ps.change(id, func(p *process) { f, p.forwarder = p.forwarder, nil })
	return f
}

func (a *agent) start(e node.Start) task {
	assigned := e.Assignment
	ports := a.self.Ports(assigned.Standby)
	config := etcd.Config{
		Identity: identity(e.Action), DataDir: a.state.data(e.Dir), V2: assigned.V2, Output: a.etcdOutput,
		ListenPeers: etcd.URLs(e.Schemes.Peer, a.self.At(ports.Peer)), TLS: a.tlsFiles(),
	}
	httpURL, listenErr := a.listen(&config, e.Schemes.Client, assigned.Standby)
	if assigned.Unchecked {
		config.Flags = etcd.WithoutCorruptCheck(config.Flags)
	}
	return func(ctx context.Context, ended *node.ActionEnded) error {
		binary, err := a.binary(assigned.Version)
		if err := cmp.Or(err, listenErr); err != nil {
			return err
		}
		if err := a.prepareStart(ctx, e, binary); err != nil {
			return err
		}
		p := &process{dir: e.Dir}
		if p.client, err = etcd.DialApart(a.self.DirectURL(e.Schemes.Client, ports.Client), httpURL, binary.Version, a.secure); err != nil {
			return err
		}
		a.log.Info("starting etcd "+binary.Version.String(), "dir", e.Dir, "clients", config.ClientURL)
		if p.Process, err = etcd.Start(ctx, binary, config); err != nil {
			p.client.Close()
			return err
		}
		if len(p.Dropped) > 0 {
			a.log.Info("etcd "+binary.Version.String()+" does not have these flags, and runs without them", "flags", p.Dropped)
		}
		ended.Process.Version = p.Version
		if p.CachesHosts {
			ended.Process.CachesHostsFor = etcd.HostsCachedFor
		}
		a.processes.add(e.ID, p)
		a.workers.all.Go(func() { a.awaitExit(e.ID, p) })
		return nil
	}
}

func (a *agent) prepareStart(ctx context.Context, e node.Start, binary etcd.Binary) error {
	if err := a.leaveManager(e.Action); err != nil {
		return err
	}
	if len(e.Hosts) > 0 {
		_, _ = a.syncHostsFile(ctx, e.Hosts) // the regular sync reports a failure
	}
	a.processes.awaitDying()
	if err := a.state.placeLog(e.Dir, a.config.WALDir); err != nil {
		return err
	}
	if e.Assignment.Standby { // which has just been verified
		return nil
	}
	return etcd.CheckDatabase(binary.Version, a.state.data(e.Dir))
}

func (a *agent) etcdOutput(line string) {
	if a.config.EtcdLog == nil {
		a.log.Info(line, "source", "etcd")
	} else {
		_, _ = io.WriteString(a.config.EtcdLog, line+"\n")
	}
}

func (a *agent) awaitExit(id node.ID, p *process) {
	exit := p.Exit()
	p.client.Close()
	var forwarder *forward.Forwarder
	a.processes.change(id, func(p *process) {
		forwarder = p.forwarder
		delete(a.processes.byID, id)
	})
	if forwarder != nil {
		forwarder.Close()
	}
	a.workers.post(node.Exited{Process: id, Exit: exit})
}

func (a *agent) stop(e node.Stop) task {
	p := a.processes.get(e.Process)
	a.processes.change(e.Process, func(p *process) { p.killed = e.Manner == node.Kill })
	return func(ctx context.Context, ended *node.ActionEnded) error {
		if p == nil {
			return nil
		}
		forwarder := a.processes.takeForwarder(e.Process)
		if forwarder != nil {
			defer forwarder.Close()
		}
		switch e.Manner {
		case node.Kill:
			p.Halt()
		case node.Graceful:
			ended.Exit = p.Stop(20 * time.Second)
		case node.Restart:
			if e.HandOverTo != 0 {
				if err := p.client.HandOver(ctx, e.HandOverTo); err != nil {
					a.log.Warn(err.Error())
				}
			}
			p.stopForRestart(e, forwarder)
		}
		return nil
	}
}

// stopForRestart cuts old clients off first, since they must not hear etcd's goodbye. Where that cannot be done,
// etcd is killed, which costs at most an election; but not a sole member, which has yet to log its last write.
func (p *process) stopForRestart(e node.Stop, forwarder *forward.Forwarder) {
	p.client.Close()
	switch {
	case forwarder != nil && e.OldClients:
		forwarder.Close()
	case forwarder != nil:
		forwarder.Refuse() // the connections that it has end as etcd ends them
	case e.OldClients && !p.Version.IsV2() && !p.CutOffClients() && !e.Sole:
		p.Halt()
	}
	// The grace lets requests in flight finish. Without an end to it, etcd would linger for seconds over an open watch.
	grace := 250 * time.Millisecond
	if e.Sole || p.Version.IsV2() {
		grace = 1500 * time.Millisecond
	}
	p.Stop(grace)
}

// forward keeps trying while the old generation's process lets go of the port.
func (a *agent) forward(e node.Forward) task {
	routes := a.standbyRoutes(e.Scheme)
	return func(ctx context.Context, _ *node.ActionEnded) error {
		deadline := time.Now().Add(5 * time.Second)
		f, err := forward.Listen(routes...)
		for err != nil && time.Now().Before(deadline) && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
			f, err = forward.Listen(routes...)
		}
		if err != nil {
			return err
		}
		if !a.processes.change(e.Process, func(p *process) { p.forwarder = f }) {
			f.Close()
			return errOwnDown
		}
		a.log.Info("the real client port now leads to the new generation")
		return nil
	}
}

func (a *agent) probe(ctx context.Context, e node.Probe) node.Probed {
	found, p := node.Probed{Process: e.Process}, a.processes.get(e.Process)
	if p == nil {
		return found
	}
	found.Health = p.client.Health(ctx)
	if e.Auth && found.Health.Serving {
		if on, err := p.client.AuthEnabled(ctx); err == nil {
			found.Auth = &on
		}
	}
	if e.Content {
		found.Content, _ = a.state.content(p.dir) // an inspection reports the error
	}
	return found
}
