package host

import (
	"context"
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// With --keep-manager-state, etcd-manager may run this member next, or may have run it since the agent last did. So its
// state file is always either absent or in agreement with the saved record.

// save stores what the node must not forget.
func (a *agent) save(local cluster.Local) error {
	state, isAgents := adopt.ManagerStateOf(local)
	keep := a.config.KeepManagerState && isAgents
	if keep {
		if err := adopt.WithdrawManagerState(a.state.dir, state); err != nil {
			return fmt.Errorf("cannot rename etcd-manager's state: %w", disk.Cause(err))
		}
	}
	if err := a.state.save(local); err != nil {
		return err
	}
	a.recorded.Store(local.Record)
	if keep {
		a.offerToManager(state)
	}
	return nil
}

func (a *agent) offerToManager(state *adopt.ManagerState) {
	if err := adopt.OfferManagerState(a.state.dir, state); err != nil {
		a.log.Warn("etcd-manager could not take this member back, since its state cannot be written: " + disk.Cause(err).Error())
	}
}

// followManager compares etcd-manager's state with what the agent has saved. It returns the local state to begin with, and
// whether the member is the agents' own, so that there is nothing to adopt.
func (a *agent) followManager(ctx context.Context, local cluster.Local) (_ cluster.Local, isOwn bool, err error) {
	if !a.config.KeepManagerState {
		return local, false, nil
	}
	found, err := adopt.ReadManagerState(a.state.dir)
	if err != nil {
		return local, false, err
	}
	adopted, err := adopt.Load(a.state.dir)
	if err != nil {
		return local, false, err
	}
	saved, isAgents := adopt.ManagerStateOf(local)
	if !isAgents && adopted != nil {
		saved = &adopt.ManagerState{Dir: cluster.Dir(adopted.Token), Version: adopted.Setup.Version}
	}
	switch {
	case found == nil && isAgents:
		a.offerToManager(saved)
		return local, true, nil
	case found == nil || found.Agrees(saved):
		return local, isAgents, nil
	}
	stored, _, err := control.ReadRecord(ctx, a.store)
	if err != nil {
		return local, false, storeUnreadable(err)
	}
	if isAgents || adopted != nil {
		if err := a.forgetPast(local, stored); err != nil {
			return local, false, err
		}
		local = cluster.Local{Format: cluster.Format}
	}
	// A master that has lost only pilot.json still has the state that the agent wrote.
	assigned, _ := adopt.ManagerStateOf(cluster.Local{Name: cluster.Name(a.config.Name), Record: stored})
	if found.Agrees(assigned) && cluster.Token(found.Dir) != adoptedToken(stored) {
		return local, true, nil
	}
	if stored.Formed() && len(stored.Current.Unmanaged()) == 0 {
		return local, false, nil // adoption says why it refuses
	}
	return local, false, found.UseTokenAsDir(a.state.dir)
}

// adoptedToken returns the token of a record's current generation if agents did not make that, and else "".
func adoptedToken(r *cluster.Record) cluster.Token {
	if _, made := cluster.Dir(r.Current.Token).Generation(r.UID); made {
		return ""
	}
	return r.Current.Token
}

// forgetPast applies safety rule 13 to a member that etcd-manager has upgraded or restored: the agent's files are out of
// date, so it drops them. It refuses while the store still has the old record.
func (a *agent) forgetPast(local cluster.Local, stored *cluster.Record) error {
	if stored.Formed() && (local.Record == nil || stored.UID == local.Record.UID) {
		return fmt.Errorf("etcd-manager has upgraded or restored this member since etcd-pilot last ran it, so the store's record "+
			"is out of date: while no master runs etcd-pilot, delete %s/pilot/, and the member is then adopted afresh", a.store.URL())
	}
	a.log.Warn("etcd-manager has upgraded or restored this member since etcd-pilot last ran it, so it is adopted afresh")
	if err := adopt.Forget(a.state.dir); err != nil {
		return err
	}
	return a.state.save(cluster.Local{Format: cluster.Format})
}
