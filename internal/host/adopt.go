package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// adoption is the agent's part in taking over a member.
type adoption struct {
	// adopted is nil for a member that agents have always run. Fresh is true if nothing had been touched when this run began.
	adopted *adopt.Member
	fresh   bool
	// ownTurn is nil unless this master may get, or still have, the turn to stop its member.
	ownTurn *control.Turn
}

func (a *agent) places() adopt.Places {
	return adopt.Places{
		AgentDir: a.state.dir, Data: a.state.data(cluster.Dir(a.adopted.Token)), Saved: a.state.saved(),
		Scratch: a.state.scratch(), AcrossDisks: a.config.AdoptAcrossDisks,
	}
}

// takeOver makes the member this agent's, after every check that can be made while it is not.
func (a *agent) takeOver(ctx context.Context) error {
	m := a.adopted
	if m == nil {
		return nil
	}
	if m.Manifest != "" && !m.Settled {
		a.ownTurn = &control.Turn{Store: a.store, Name: m.Self.Name}
	}
	if m.Taken {
		return nil
	}
	reason := "adopting the member in " + m.DataDir
	showing, stop := context.WithCancel(ctx)
	var life sync.WaitGroup
	life.Go(func() { a.showLife(showing, reason) })
	defer life.Wait()
	defer stop()
	if a.fresh {
		if err := a.checkAdopted(ctx); err != nil {
			return err
		}
	}
	if err := a.awaitTurn(ctx); err != nil {
		return err
	}
	a.log.Info(reason, "version", m.Setup.Version, "cluster", m.Cluster)
	if err := m.Take(ctx, a.places()); err != nil {
		if a.ownTurn != nil {
			_ = a.ownTurn.GiveBack(context.WithoutCancel(ctx)) // failing that, it lapses
		}
		return err
	}
	return nil
}

// showLife keeps systemd and kubelet from mistaking the wait for a hang. Once the loop runs, that does this job.
func (a *agent) showLife(ctx context.Context, reason string) {
	for ctx.Err() == nil {
		a.notify("EXTEND_TIMEOUT_USEC=60000000\nSTATUS=" + reason)
		status := cluster.Status{Format: cluster.Format, Stale: true, Phase: cluster.Forming, Code: cluster.CodeAdopting, Reason: reason}
		a.monitor.Show(monitor.Snapshot{At: time.Now(), Status: status})
		pause.For(ctx, time.Second)
	}
}

func (a *agent) adoptedMember(n cluster.Node) node.Member {
	return node.Member{Name: n.Name, URL: n.DirectURL(a.adopted.Schemes.Client, n.Real.Client), Version: a.adopted.Setup.Version}
}

// adoptedOthers returns the other members, and the size of the cluster. A person may have changed both since the data was read.
func (a *agent) adoptedOthers(ctx context.Context) (others []node.Member, members int) {
	m := a.adopted
	listed := a.ask(ctx, a.adoptedMember(m.Self)).Members
	for _, n := range m.Nodes {
		isListed := slices.ContainsFunc(listed, func(l cluster.Member) bool { return l.Name == n.Name })
		if n.Name != m.Self.Name && (len(listed) == 0 || isListed) {
			others = append(others, a.adoptedMember(n))
		}
	}
	return others, cmp.Or(len(listed), len(m.Nodes))
}

// awaitTurn is safety rule 4 for a member that still runs: it returns once this master has the turn, and the others can do without it.
func (a *agent) awaitTurn(ctx context.Context) error {
	m := a.adopted
	for said := ""; ctx.Err() == nil; pause.For(ctx, time.Second) {
		if running, err := m.Running(); err != nil || !running || a.ownTurn == nil {
			return err
		}
		var why string
		switch holder, err := a.ownTurn.Take(ctx); {
		case err != nil:
			why = err.Error()
		case holder != m.Self.Name:
			why = fmt.Sprintf("%s is being adopted", holder)
		default:
			others, members := a.adoptedOthers(ctx)
			healthy := a.serving(ctx, others)
			if cluster.CanStop(members, len(healthy)) {
				if len(healthy) > 0 {
					a.handOver(ctx, a.adoptedMember(m.Self), healthy[0])
				}
				return nil
			}
			why = fmt.Sprintf("only %d of the %d other members are serving", len(healthy), members-1)
			_ = a.ownTurn.GiveBack(ctx)
		}
		if why != said {
			a.log.Info(fmt.Sprintf("waiting to adopt %s: %s", m.Self.Name, why))
			said = why
		}
	}
	return ctx.Err()
}

// leaveManager stops etcd-manager from running this member again. Call it before every start: it acts when the directory
// or the version is no longer the one in etcd-manager's state.
func (a *agent) leaveManager(start plan.Action) error {
	m := a.adopted
	if a.config.KeepManagerState { // the file follows the record
		return nil
	}
	if m == nil || !m.Manager || start.Dir == cluster.Dir(m.Token) && start.Assignment.Version == m.Setup.Version {
		return nil
	}
	return m.ShutOutManager(a.state.dir)
}
