package host

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/host/supervisor"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

func (a *agent) start(e node.Start) task {
	assigned := e.Assignment
	return func(ctx context.Context, ended *node.ActionEnded) error {
		binary, err := a.binary(assigned.Version)
		if err != nil {
			return err
		}
		if err := a.prepareStart(ctx, e, binary); err != nil {
			return err
		}
		config := a.etcdConfig(e.Action, e.Schemes)
		config.ShowsClients = cmp.Or(a.certificates.Load(), &pki.State{}).CAs.Follows.UnderWay()
		s := serving{scheme: e.Schemes.Client, onlyTLS: e.OnlyTLS, both: assigned.TLS == cluster.ServesBoth}
		l, err := a.listen(&config, s, assigned.Standby)
		if err == nil {
			ended.Process = node.Process{Version: binary.Version, CachesHostsFor: binary.CachesHostsFor(), Limits: etcd.Limits(config.Flags)}
			ended.Process.Flags = sharedFlags(config.Flags)
			err = a.launch(ctx, e, binary, config, l, ended.Process)
		}
		a.workers.all.Go(func() { a.workers.post(a.ignoredFlags(ctx, assigned.Flags)) })
		p := a.processes.get(e.ID)
		a.waiting.Go(func() {
			if p != nil {
				<-p.gone
			}
			l.release()
		})
		return err
	}
}

// etcdConfig returns a member's configuration, except for its client URLs.
func (a *agent) etcdConfig(member plan.Action, schemes cluster.Schemes) etcd.Config {
	assigned := member.Assignment
	return etcd.Config{
		Identity: identity(member), DataDir: a.state.data(member.Dir), V2: assigned.V2, Flags: a.flagsWith(assigned.Flags),
		ListenPeers: etcd.URLs(schemes.Peer, a.self.At(a.self.Ports(assigned.Standby).Peer)), TLS: a.tlsFiles(),
		DialsTLS: assigned.TLS != "",
	}
}

// launch has the supervisor run etcd.
func (a *agent) launch(ctx context.Context, e node.Start, binary etcd.Binary, config etcd.Config, l listening, p node.Process) error {
	if e.Assignment.Unchecked {
		config.Flags = etcd.WithoutCorruptCheck(config.Flags)
	}
	command, dropped, err := config.Command(ctx, binary)
	if err != nil {
		return err
	}
	a.log.Info("starting etcd "+binary.Version.String(), "dir", e.Dir, "clients", config.ClientURL)
	if len(dropped) > 0 {
		a.log.Info("etcd "+binary.Version.String()+" does not have these flags, and runs without them", "flags", dropped)
	}
	described := node.Running{ID: e.ID, Process: p, Dir: e.Dir, Setup: e.Assignment.Setup, Since: time.Now(), Certificates: e.Certificates}
	noted, _ := json.Marshal(note{Running: described, GRPC: l.grpc, HTTP: l.http})
	running, err := a.supervisor.Start(supervisor.Start{Command: command, Running: supervisor.Running{
		ID: supervisor.ID(e.ID), Member: &forward.Member{Token: e.Generation.Token, Routes: l.routes}, Open: !e.Assignment.Standby, Note: noted,
	}})
	if err == nil {
		_, err = a.attach(running)
	}
	return err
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
	if e.Assignment.Standby { // a standby's database has just been verified
		return nil
	}
	return etcd.CheckDatabase(binary.Version, a.state.data(e.Dir))
}

func (a *agent) stop(e node.Stop) task {
	p := a.processes.get(e.Process)
	if p != nil {
		a.processes.change(func() { p.killed = e.Manner == node.Kill })
	}
	return func(_ context.Context, ended *node.ActionEnded) error {
		if p == nil {
			return nil
		}
		p.client.Close()
		exit, _ := a.supervisor.Stop(howToStop(e, p.Version))
		if e.Manner == node.Graceful {
			ended.Exit = exit
		}
		return nil
	}
}

// howToStop gives the requests in flight time to finish. Without an end to that, etcd would linger for seconds over
// an open watch.
func howToStop(e node.Stop, version cluster.Version) supervisor.Stop {
	how := supervisor.Stop{ID: supervisor.ID(e.Process), Drain: 250 * time.Millisecond, Grace: 100 * time.Millisecond}
	switch {
	case e.Manner == node.Kill:
		how.Kill, how.Drain = true, 0
	case e.Manner == node.Graceful:
		how.Grace = 20 * time.Second
	case e.OldClients:
		how.Drain = 0
	case e.StandIn:
		how.Drain = time.Second
	}
	if e.Sole || version.IsV2() {
		how.Grace = max(how.Grace, 1500*time.Millisecond)
	}
	return how
}

// handOverOwn passes raft's leadership on from this agent's member. Every master holds new requests back meanwhile, so it
// first gives those in flight time to reach the log.
func (a *agent) handOverOwn(ctx context.Context, e node.HandOver) node.HandedOver {
	if p := a.processes.get(e.Process); p != nil && pause.For(ctx, 10*time.Millisecond) {
		briefly, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		_ = p.client.Barrier(briefly)
		if err := p.client.HandOver(ctx, e.To); err != nil {
			a.log.Warn(err.Error())
		}
	}
	return node.HandedOver{}
}

func (a *agent) forward(e node.Forward) task {
	return func(context.Context, *node.ActionEnded) error {
		if err := a.supervisor.Open(supervisor.ID(e.Process)); err != nil {
			return err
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
	found.Suspended = etcd.Suspended(p.pid)
	if found.Suspended {
		found.Health.Problem = "its etcd " + string(cluster.Suspended)
		return found
	}
	found.Health = p.client.Health(ctx)
	if !found.Health.Serving {
		if conflicts, _ := a.supervisor.LogConflicts(supervisor.ID(e.Process)); conflicts {
			found.Health.LogConflicts, found.Health.Problem = true, "its log conflicts with that of raft's leader"
		}
	}
	if found.Health.Serving {
		found.Health.SyncMicros = p.syncs.P99(ctx, p.client).Microseconds()
	}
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
