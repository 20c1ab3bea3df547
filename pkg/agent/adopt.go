package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// adopter is the agent's part in taking over a member.
type adopter struct {
	// adopted is nil for a member that agents have always run. Fresh is true until anything has been touched.
	adopted *adopt.Member
	fresh   bool
	// ownTurn is not nil while this master may have the turn to stop its member.
	ownTurn *control.Turn

	watchOld, giveBack routine
	heir
}

func (a *agent) places() adopt.Places {
	return adopt.Places{
		Home: a.home.dir, Data: a.home.data(cluster.Dir(a.adopted.Token)), Saved: a.home.saved(), Scratch: a.home.scratch(), AcrossDisks: a.config.AdoptAcrossDisks,
	}
}

// takeOver makes the member this agent's, after every check that can be made while it is not.
func (a *agent) takeOver(ctx context.Context) error {
	m := a.adopted
	if m.Manifest != "" && !m.Settled {
		a.ownTurn = &control.Turn{Store: a.store, Name: m.Self.Name}
	}
	if m.Taken {
		return nil
	}
	reason := "adopting the member in " + m.DataDir
	showing, stop := context.WithCancel(ctx)
	defer stop()
	a.workers.Go(func() { a.showLife(showing, reason) })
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
	a.survey(ctx)()
	return nil
}

// showLife keeps systemd and kubelet from taking a wait for a hang, before the loop runs.
func (a *agent) showLife(ctx context.Context, reason string) {
	for ctx.Err() == nil {
		_, _ = daemon.SdNotify(false, "EXTEND_TIMEOUT_USEC=60000000\nSTATUS="+reason)
		a.monitor.Show(monitor.Snapshot{At: time.Now(), Status: cluster.Status{Format: cluster.Format, Stale: true, Phase: cluster.Forming, Code: cluster.CodeAdopting, Reason: reason}})
		pause.For(ctx, time.Second)
	}
}

func (a *agent) adoptedNeighbour(node cluster.Node) neighbour {
	return neighbour{node.DirectURL(a.adopted.Schemes.Client, node.Real.Client), a.adopted.Setup.Version}
}

// adoptedOthers returns the other members, and the size of the cluster. A person may have changed both since the data was read.
func (a *agent) adoptedOthers(ctx context.Context) (others []neighbour, members int) {
	m := a.adopted
	listed := a.ask(ctx, a.adoptedNeighbour(m.Self)).Members
	for _, node := range m.Nodes {
		if node.Name != m.Self.Name && (len(listed) == 0 || slices.ContainsFunc(listed, func(l cluster.Member) bool { return l.Name == node.Name })) {
			others = append(others, a.adoptedNeighbour(node))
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
				a.handOver(ctx, a.adoptedNeighbour(m.Self), healthy)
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

// keepAdopted does what is left to do for an adopted member while the loop runs.
func (a *agent) keepAdopted() {
	m, r := a.adopted, a.view.Local.Record
	a.note("log", a.home.logsAway)
	a.keepInheritance()
	if m == nil {
		return
	}
	if a.view.Self.Adopted != nil && r.Formed() && len(r.Current.Unmanaged()) == 0 && m.Settle(a.home.dir) == nil {
		a.view.Self.Adopted = nil
	}
	if turn := a.ownTurn; turn != nil && a.currentUnit().Health.Serving {
		a.every(&a.giveBack, time.Second, func() work {
			return func(ctx context.Context) func() {
				err := turn.GiveBack(ctx)
				return func() {
					if err == nil {
						a.ownTurn = nil
					}
				}
			}
		})
	}
	a.every(&a.watchOld, 2*time.Second, func() work {
		return func(context.Context) func() {
			err := m.Watch()
			return func() { a.note("old pod", err) }
		}
	})
}

// leaveManager returns what must be done before a member starts in a way that etcd-manager's state does not describe.
func (a *agent) leaveManager(c plan.Action) func() error {
	m := a.adopted
	if m == nil || !m.Manager || c.Dir == cluster.Dir(m.Token) && c.Assignment.Version == m.Setup.Version {
		return func() error { return nil }
	}
	return func() error { return m.ShutOutManager(a.home.dir) }
}
