package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// store is the bucket.
type store struct {
	// outages counts those under way.
	outages int
	// flaky makes some writes of the record get lost, land late, or land with no answer,
	// and some backups get damaged, or go unread.
	flaky   bool
	record  *cluster.Record
	tag     int
	past    []*cluster.Record
	desired cluster.Desired
	// wishes has the control files as they were with each past record.
	desireds    []cluster.Desired
	specWritten time.Time
	marker      bool
	backups     []*savedBackup
	bases       map[cluster.Token][]write
	// statuses counts those published, and phase and reason are those of the last.
	statuses int
	phase    cluster.Phase
	reason   string
}

func (s *store) put(r *cluster.Record, tag int) { s.record, s.tag = r, tag }

// land is the compare-and-swap. It returns the new tag, or zero.
func (w *world) land(r *cluster.Record, old int) int {
	s := &w.store
	if commits := r.Edition().Committed > s.record.Edition().Committed; s.tag != old && (w.sabotage != noFence || !commits) {
		return 0
	}
	if !r.Sound() {
		w.fail("a leader wrote a record that does not hang together")
	}
	was := s.record
	s.past, s.desireds = append(s.past, r), append(s.desireds, s.desired)
	s.put(r, len(s.past))
	w.accepted(r, was)
	return s.tag
}

// swap sends a write on its way. It lands or not whatever becomes of its sender.
func (a *agent) swap(r *cluster.Record) {
	w, old := a.world, a.tag
	a.swapping, r.Write = true, w.newID()
	a.epoch++
	answer := func(tag int, problem string) {
		a.later(100*time.Millisecond, func() {
			a.swapping, a.view.Work.SwapProblem, a.view.Stored.Problem = false, problem, problem
			a.epoch++
			if tag > 0 {
				a.sawStored(r, tag)
			} else {
				a.view.Work.SwapFailed, a.readRecordAt = w.now, w.now
			}
		})
	}
	delay := w.within(200*time.Millisecond) + a.heldUp
	a.heldUp = 0
	w.after(delay, func() {
		switch fate := w.rng.IntN(12); {
		case !w.storeAnswers(a.master), w.store.flaky && fate == 0:
			answer(0, "the store did not answer")
		case w.store.flaky && fate == 1:
			w.tally["writes that landed unanswered"] += min(1, w.land(r, old))
			answer(0, "the store did not answer")
		case w.store.flaky && fate == 2:
			w.after(w.within(5*time.Second), func() { w.tally["writes that landed late"] += min(1, w.land(r, old)) })
			answer(0, "the store did not answer")
		default:
			answer(w.land(r, old), "")
		}
	})
}

func (a *agent) sawStored(r *cluster.Record, tag int) {
	a.stored, a.tag, a.view.Stored.Read, a.view.Stored.Edition = r, tag, true, r.Edition()
	a.view.Stored.Record = r
}

// poll reads the record about as often as the real agent. The status, the wish and the shelf it
// reads at every turn and with no delay, where the real agent's may be seconds old.
func (a *agent) poll(leading bool) {
	w, v, s := a.world, &a.view, &a.world.store
	v.Looked = v.Looked || v.Stored.Read || w.now.Sub(a.started) > 2*time.Second && w.sabotage != noLocalStart
	if !leading {
		v.Desired = cluster.Desired{Request: v.Desired.Request}
	}
	if !a.swapping && !w.now.Before(a.readRecordAt) {
		a.readRecordAt = w.now.Add(8 * time.Second)
		if r := v.Local.Record; r == nil || v.Stored.Problem != "" || v.Stored.Edition != r.Edition() || !slices.Contains(v.Self.Reachable, r.Leader.Boot) {
			a.readRecordAt = w.now.Add(time.Second)
		}
		r, tag, epoch, answers := s.record, s.tag, a.epoch, w.storeAnswers(a.master)
		a.later(200*time.Millisecond, func() {
			v.Stored.Problem = "the store did not answer"
			if answers {
				v.Stored.Problem = ""
				if epoch == a.epoch {
					a.sawStored(r, tag)
				}
			}
		})
	}
	if !w.storeAnswers(a.master) || leading || s.statuses != a.statuses {
		a.statuses, a.statusSeen = s.statuses, w.now
	}
	v.Stored.Silent = w.now.Sub(a.statusSeen)
	if w.sabotage == noPatience && a.master.isCopy {
		v.Stored.Silent = time.Minute
	}
	if !w.storeAnswers(a.master) {
		return
	}
	v.Desired.Request = s.desired.Request
	if leading {
		news := !v.Desired.Read || !v.Inventory.Read || v.Desired.Edition != s.desired.Edition
		v.Desired, v.Inventory.Marker, v.Inventory.SpecWritten = s.desired, s.marker, s.specWritten
		if n := len(s.backups); n > 0 && (!v.Inventory.Read || !v.Local.Record.Formed()) {
			v.Inventory.Newest = new(s.backups[n-1].Backup)
		}
		w.misread(v)
		v.Inventory.Read = true
		if news {
			a.wake()
		}
		s.statuses++
		s.phase, s.reason = a.step.Phase, a.step.Reason
	}
}
