package sim

import (
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// intent is what the operator has asked for. It is kept apart from the control files, which agents
// write too, and from the record, so that the checks take nothing on the planner's word.
type intent struct {
	// requested are the versions ever asked for, and wanted those that the cluster may end at: one,
	// unless a rollback and a change of version have crossed.
	requested, wanted cluster.Versions
	// size is the number of members, and spec the version in the spec.
	size int
	spec cluster.Version
	// gone are the masters that the operator knows to be off.
	gone []cluster.Name
	// permits are the requests that may go back in time, each once.
	permits map[cluster.RequestID]permit
}

// permit is the operator's leave to give up writes.
type permit struct {
	// rollbackTo is the version that a rollback was confirmed to return to.
	rollbackTo cluster.Version
	// versionsAsked is how many versions had been asked for by then.
	versionsAsked int
}

func (w *world) setKey(v cluster.Version) {
	w.store.set(control.VersionKey, []byte(v.String()))
}

func (w *world) setSize(members int) {
	w.tell("operator", fmt.Sprintf("asks for %d members", members))
	w.size = members
	w.writeSpec()
}

func (w *world) writeSpec() {
	w.store.set(control.SpecKey, control.EncodeSpec(cluster.Spec{Members: w.size, Version: w.spec}))
}

func (w *world) setDesired(v cluster.Version) {
	w.tell("operator", "asks for "+v.String())
	w.requested, w.wanted = append(w.requested, v), cluster.Versions{v}
	w.setKey(v)
}

func (w *world) request(r cluster.Request) {
	r.Format, r.ID, r.At = cluster.Format, cluster.RequestID(w.newID()), w.now
	if r.Kind == cluster.AskRestore || r.Kind == cluster.AskRecover || r.Kind == cluster.AskAccept { // as the commands do
		r.Generation = w.store.record.Edition().Committed
	}
	w.tell("operator", fmt.Sprint("asks to ", r.Kind, " ", r.Backup, r.Member, r.Gone))
	w.store.setRequest(r)
	if r.Kind == cluster.AskRestore || r.Kind == cluster.AskRecover {
		w.permits[r.ID] = permit{}
	}
	if r.Kind == cluster.AskRollback {
		w.permits[r.ID] = permit{w.store.record.Previous.Version, len(w.requested)}
	}
}

// permitted reports whether a record's operation carries out a request that may go back in time.
func (w *world) permitted(r *cluster.Record) bool {
	return w.permitsPending(r) && r.Operation.Requested
}

func (w *world) permitsPending(r *cluster.Record) bool {
	if r.Pending == nil {
		return false
	}
	_, ok := w.permits[r.Pending.ID]
	return ok
}

// noteRollback makes a committed rollback's version the one that is wanted.
func (w *world) noteRollback(p permit) {
	if p.rollbackTo.IsZero() {
		return
	}
	if p.versionsAsked == len(w.requested) {
		w.wanted = nil
	}
	w.requested, w.wanted = append(w.requested, p.rollbackTo), append(w.wanted, p.rollbackTo)
}
