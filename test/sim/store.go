package sim

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/host/storeio"
	objects "github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// The keys that operators know from the docs.
const (
	recordKey   objects.Key = "pilot/record.json"
	requestKey  objects.Key = "pilot/request.json"
	settingsKey objects.Key = "control/settings.yaml"
)

// store is the bucket with its control files, and a model of the backups, bases and journal beside them.
type store struct {
	bucket
	// outages counts those under way.
	outages int
	// flaky makes some requests get lost, land late, or be answered late or never; some backups get damaged,
	// or go unread; and any other effect fail now and then.
	flaky bool

	// record and desired are what the bucket's files say, for the operator and the checks.
	record  *cluster.Record
	desired cluster.Desired
	// past has every record that it has accepted, and copies the bucket as it was with each.
	past   []*cluster.Record
	copies []map[objects.Key]object
	// These are of the last status that was published, unless that was sent before it was forgotten.
	forgotten time.Time
	phase     cluster.Phase
	code      cluster.Code
	reason    string
	view      *cluster.View

	backups []*savedBackup
	bases   map[cluster.Token]base
	journal []segment
}

var background = context.Background()

func (s *store) marker() bool { return s.has(control.MarkerKey) }

// set writes one of the operator's files, or with no body deletes it.
func (s *store) set(key objects.Key, body []byte) {
	if body == nil {
		delete(s.objects, key)
	} else {
		s.write(key, body)
	}
	s.reread()
}

func (s *store) setRequest(r cluster.Request) {
	body, _ := json.Marshal(r)
	s.write(requestKey, body)
	s.desired.Request = r
}

func (s *store) reread() {
	files, _ := control.ReadFiles(background, &s.bucket)
	asked := s.desired.Request
	s.desired = files.Desired()
	s.desired.Request, _, _ = control.ReadRequest(background, &s.bucket)
	if s.desired.Request.Kind == cluster.AskRefresh { // the leader has cleared the slot
		s.desired.Request = asked
	}
}

func (s *store) loseRecord() {
	s.record = nil
	delete(s.objects, recordKey)
}

func (s *store) putBackRecord(old int) {
	s.record, s.objects[recordKey] = s.past[old], s.copies[old][recordKey]
}

// putBackControlFiles puts back the operator's files and request, as they were with a past record.
func (s *store) putBackControlFiles(old int) {
	for _, key := range []objects.Key{control.VersionKey, control.SpecKey, settingsKey, requestKey} {
		if o, had := s.copies[old][key]; had {
			o.modified = *s.now
			s.objects[key] = o
		} else {
			delete(s.objects, key)
		}
	}
	s.reread()
}

// loseAllBut empties the bucket.
func (s *store) loseAllBut(kept ...objects.Key) {
	was := s.objects
	s.objects, s.record, s.backups, s.bases, s.journal = map[objects.Key]object{}, nil, nil, map[cluster.Token]base{}, nil
	for _, key := range kept {
		if o, had := was[key]; had {
			s.objects[key] = o
		}
	}
	s.reread()
}

// fromMaster carries out an effect with the real host's code, as seen from a master.
func (w *world) fromMaster(m *master, lost bool, e node.StoreEffect) node.Event {
	s := &w.store
	s.away = lost || !w.storeAnswers(m)
	defer func() { s.away = false }()
	return storeio.Store{Store: &s.bucket, Newest: s.newest}.Do(background, e)
}

func (s *store) newest(context.Context) (*cluster.Backup, error) {
	if len(s.backups) == 0 {
		return nil, nil
	}
	last := s.backups[len(s.backups)-1]
	best := last.Backup
	for _, b := range s.backups { // as in pkg/backup, one that a slow clock dated may be ahead
		if b.stored.After(last.stored) && cluster.Ahead(b.Backup, best) {
			best = b.Backup
		}
	}
	return &best, nil
}

// useStore answers a read with what the store held when it was asked, so the answer may be seconds out of date.
func (a *agent) useStore(effect node.StoreEffect) {
	w := a.world
	if swap, ok := effect.(node.SwapRecord); ok {
		if swap.Record.Edition().Committed > a.view.Self.Saved.Committed && a.view.Local.Record.Attempt() != nil {
			a.mustHaveSaved("sent a commit")
			if w.aimsAtCommit && w.store.record.Frozen() && !a.master.isCopy {
				w.aimsAtCommit = false
				w.goBackInCommit(a)
			}
		}
		a.send(w.within(200*time.Millisecond)+a.heldUp, func(lost bool) node.Event { return w.land(a.master, lost, swap) })
		a.heldUp = 0
		return
	}
	if status, ok := effect.(node.WriteStatus); ok {
		sent := w.now
		a.send(w.within(200*time.Millisecond), func(lost bool) node.Event { return w.publish(a.master, lost, sent, status) })
		return
	}
	most := 200 * time.Millisecond
	if w.store.flaky && w.oneIn(8) {
		most = 10 * time.Second
		w.lateReadsUntil = w.now.Add(most)
		w.tally["reads answered late"]++
	}
	a.answer(most, w.fromMaster(a.master, a.fails(), effect))
}

// send puts a write on its way. It lands or not whatever becomes of its sender.
func (a *agent) send(delay time.Duration, land func(lost bool) node.Event) {
	w := a.world
	w.after(delay, func() {
		fate := w.rng.IntN(12)
		switch {
		case !w.store.flaky || fate > 2:
		case fate == 1:
			w.tally["writes that landed unanswered"]++
			land(false)
		case fate == 2:
			w.tally["writes that landed late"]++
			w.after(w.within(5*time.Second), func() { land(false) })
		}
		a.answer(100*time.Millisecond, land(w.store.flaky && fate <= 2))
	})
}

// land is the compare-and-swap of the record.
func (w *world) land(m *master, lost bool, e node.SwapRecord) node.Event {
	s := &w.store
	if w.sabotage == noFence && e.Record.Edition().Committed > s.record.Edition().Committed {
		e.Old = node.Tag(s.objects[recordKey].tag)
	}
	answer := w.fromMaster(m, lost, e).(node.RecordSwapped)
	if r, was := answer.Record, s.record; r != nil {
		if !r.Sound() {
			w.fail("a leader wrote a record that does not hang together")
		}
		s.record, s.past, s.copies = r, append(s.past, r), append(s.copies, maps.Clone(s.objects))
		w.accepted(r, was)
	}
	return answer
}

// publish encodes only some statuses, since that would take a third of a history's time, and agents read only the tag.
func (w *world) publish(m *master, lost bool, sent time.Time, e node.WriteStatus) node.Event {
	s, p := &w.store, e.Published
	answer := node.StatusWritten{}
	if lost || !w.storeAnswers(m) {
		return node.StatusWritten{Problem: noStore.Problem}
	}
	if w.oneIn(100) {
		answer = w.fromMaster(m, false, e).(node.StatusWritten)
		if _, _, err := control.ReadStatus(background, s); err != nil {
			w.fail("the status cannot be read back: %v", err)
		}
	} else {
		s.write(control.StatusKey, []byte("unread"))
	}
	if sent.After(s.forgotten) {
		s.phase, s.code, s.reason, s.view = p.Phase, p.Code, p.Reason, p.View
	}
	return answer
}

// forgetStatus is for an operator who knows that those sent so far are from before a disaster.
func (s *store) forgetStatus() {
	s.phase, s.code, s.reason, s.view, s.forgotten = "", "", "", nil, *s.now
}

func (s *store) backdate(key objects.Key, by time.Duration) {
	o := s.objects[key]
	o.modified = o.modified.Add(-by)
	s.objects[key] = o
}
