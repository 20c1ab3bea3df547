package host

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/host/storeio"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// problem returns an error's text, or "" for nil. Events carry errors in that form.
var problem = storeio.Problem

// carryOut begins an effect. It returns the event of one that ends at once, and otherwise nil: a worker posts any event
// later.
func (a *agent) carryOut(effect node.Effect) node.Event {
	do := a.workers.do
	switch e := effect.(type) {
	case node.SetTimer:
		a.timer.Reset(time.Until(e.At))
	case node.Log:
		a.logLine(e)
	case node.Show:
		a.show()
	case node.Cancel:
		a.workers.cancel(e.ID)
	case node.CancelAll:
		a.workers.cancelAll()
	case node.Exit:
		a.exit = &e
	case node.Save:
		return node.Saved{Problem: problem(a.save(e.Local))}
	case node.StoreEffect:
		do(func(ctx context.Context) node.Event {
			return storeio.Store{Store: a.store, Newest: a.newestBackup}.Do(ctx, e)
		})

	case *node.Gossip:
		a.spread(e)
	case node.SeekPeers:
		a.gossip.Seek(e.Addresses)
	case node.TryPorts:
		do(func(ctx context.Context) node.Event { return node.PortsTried{Unreachable: a.unreachable(ctx, e.Ports)} })
	case node.DialLeader:
		do(func(ctx context.Context) node.Event {
			return node.LeaderDialed{Connected: dial(ctx, e.At, leaderDialTimeout) == nil}
		})

	case node.Bootstrap:
		a.workers.doAs(e.ID, a.action(e.Dir, a.bootstrap(e)))
	case node.MakeEmpty:
		do(a.action(e.Dir, func(context.Context, *node.ActionEnded) error { return disk.MkdirAll(a.state.data(e.Dir)) }))
	case node.Start:
		do(a.action(e.Dir, a.start(e)))
	case node.Stop:
		do(a.action(e.Dir, a.stop(e)))
	case node.HandOver:
		do(func(ctx context.Context) node.Event { return a.handOverOwn(ctx, e) })
	case node.Route:
		a.supervisor.SetDetour(forward.Detour{Routing: e.Routing, Routes: a.routes(serving{scheme: e.Scheme, onlyTLS: e.OnlyTLS}, nil)})
	case node.Forward:
		do(a.action(e.Dir, a.forward(e)))
	case node.Announce:
		do(a.action(e.Dir, a.announce(e)))
	case node.ReadLogEnd:
		do(a.action(e.Dir, a.readLogEnd(e)))
	case node.OfflineSnapshot:
		do(a.action(e.Dir, a.offlineSnapshot(e)))
	case node.Discard:
		do(a.action(e.Dir, func(context.Context, *node.ActionEnded) error { return a.state.discard(e.Dir) }))
	case node.Probe:
		do(func(ctx context.Context) node.Event { return a.probe(ctx, e) })
	case node.AskMembers:
		do(func(ctx context.Context) node.Event { return a.askMembers(ctx, e) })

	case *node.RunJob:
		a.workers.doAs(e.ID, func(ctx context.Context) node.Event { return node.JobEnded{Kind: e.Kind, Result: a.runJob(ctx, e)} })
	case node.RunJournal:
		a.workers.doAs(e.ID, func(ctx context.Context) node.Event { return a.runJournal(ctx, e) })
	case node.DropLiveCopy:
		a.replaceLiveCopy(nil)

	case node.InspectMaster:
		taken := a.portsTaken(e)
		do(func(ctx context.Context) node.Event { return a.inspectMaster(ctx, taken) })
	case node.RenewCertificates:
		do(func(context.Context) node.Event { return a.renewCertificates(e.Record) })
	case node.PreparePlain:
		do(func(ctx context.Context) node.Event { return a.preparePlain(ctx, e) })
	case node.Download:
		do(func(ctx context.Context) node.Event { return a.downloadFor(ctx, e) })
	case node.SyncHosts:
		do(func(ctx context.Context) node.Event {
			return node.HostsSynced(a.synced(a.syncHostsFile(ctx, e.Members)))
		})
	case node.SyncZone:
		do(func(ctx context.Context) node.Event {
			return node.ZoneSynced(a.synced(a.zone.Sync(ctx, table(e.Members), table(e.Departed))))
		})

	case *node.TendAPIServer:
		do(func(ctx context.Context) node.Event {
			return node.APIServerTended{Report: a.tendAPIServer(ctx, e.View)}
		})
	case node.CheckSoleAPIServer:
		do(func(context.Context) node.Event {
			return node.SoleAPIServerChecked{Problem: problem(kube.CheckSoleAPIServer(a.config.APIServerManifest))}
		})
	case node.SettleAdoption:
		return node.AdoptionSettled{Done: a.adopted.Settle(a.state.dir) == nil}
	case node.GiveBackTurn:
		do(func(ctx context.Context) node.Event { return node.TurnGivenBack{Done: a.ownTurn.GiveBack(ctx) == nil} })
	case node.WatchOldPod:
		do(func(context.Context) node.Event { return node.OldPodWatched{Problem: problem(a.adopted.Watch())} })
	}
	return nil
}

func (a *agent) logLine(e node.Log) {
	var about []slog.Attr
	if e.Term != 0 {
		about = append(about, slog.Int64("term", e.Term))
	}
	if e.Dir != "" {
		about = append(about, slog.String("dir", string(e.Dir)))
	}
	a.log.LogAttrs(context.Background(), e.Level, e.Text, about...)
}

// newestBackup also returns one that cannot be used, since it still shows that there has been a cluster.
func (a *agent) newestBackup(ctx context.Context) (*cluster.Backup, error) {
	switch newest, err := a.repo.Describe(ctx, cluster.Latest); {
	case err == nil || errors.Is(err, backup.ErrUnusable):
		return &newest, nil
	case errors.Is(err, backup.ErrMissing):
		return nil, nil
	default:
		return nil, err
	}
}
