package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// ask is one thing that an operator might do.
func (w *world) ask(version cluster.Version) {
	s := &w.store
	switch choice := w.rng.IntN(10); {
	case w.broken != "":
	case choice == 0 && len(s.backups) > 0:
		w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.backups...).Name})
	case (choice == 2 || choice == 3) && s.record != nil && s.record.Previous != nil:
		w.request(cluster.Request{Kind: cluster.AskRollback, Generation: s.record.Previous.ID})
	case choice == 4 && w.oneIn(2) && len(s.replayable()) > 0:
		w.tally["restores to a time"]++
		w.request(cluster.Request{Kind: cluster.AskRestore, ToTime: pick(w, s.replayable()...).through})
	case choice == 5 && w.has.certificates:
		w.addCA()
	case choice >= 6 && choice <= 8 && w.has.certificates:
		w.rotateCAs()
	case choice == 6 && w.oneIn(3):
		w.enableTLS()
	case choice == 9 && w.oneIn(2):
		w.askAside()
	case choice == 8 && w.oneIn(2):
		w.askAboutMember()
	case choice == 1:
		w.setSize(1 + w.rng.IntN(len(w.masters)))
		if w.oneIn(2) {
			return
		}
		fallthrough
	default:
		if w.oneIn(15) && len(w.masters) > 2 && version.Compare(s.desired.Spec.Version) > 0 && s.desired.Key.IsZero() {
			m := pick(w, w.masters...)
			m.cannotRun = version
			w.tell(m.node.Name, "FAULT: its binary of that version is broken")
		}
		w.mustForesee(version)
		w.setDesired(version)
	}
}

// quorumIsLost reports whether too many disks of the committed generation are gone for it ever to serve again.
func (w *world) quorumIsLost() bool {
	return w.store.record.Formed() && w.cannotHaveQuorum(w.generations[w.store.record.Current.Token])
}

func (w *world) cannotHaveQuorum(g *generation) bool {
	voters, whole := 0, false
	w.each(g, func(m *master, d *directory) {
		if d.votes() && !d.unreadable && !slices.Contains(w.gone, m.node.Name) {
			voters, whole = voters+1, whole || d.held == len(g.data)
		}
	})
	return voters < cluster.Quorum(g.voters()) || !whole || g.scattered
}

// attend has the operator fix broken binaries and do what the status says, and nothing else, until done says so.
func (w *world) attend(done func() bool) bool {
	began, acted := w.now, w.now
	attended := func() bool {
		if w.now.Sub(began) >= time.Second && done() {
			return true
		}
		if w.now.Sub(began) > 10*time.Second {
			for _, m := range w.masters {
				m.cannotRun = cluster.Version{}
			}
		}
		switch s := &w.store; {
		case w.now.Sub(acted) < 2*time.Second:
		case w.someAgentHas(cluster.CodeStoreForeign, cluster.CodeNameContested) && s.record.Formed() && s.record.UID != w.uid:
			acted = w.now
			w.tell("operator", "deletes the record")
			s.loseRecord()
		case w.someAgentHas(cluster.CodeRecordLost) && len(w.lostForGood()) > 0 && w.now.Sub(s.desired.Request.At) > 10*time.Second:
			acted = w.now
			w.askToRecover()
		case !w.awaitsAnswer():
			acted = w.now
			w.followStatus()
		}
		return false
	}
	if w.runUntil(20*time.Minute, attended) { // unused space is freed at most every 15 minutes
		return true
	}
	// Damage is found only by the next comparison, which is an hour away if the settings were lost before any record had them.
	r := w.store.record
	return r.Formed() && w.divergenceShows(w.generations[r.Current.Token]) && w.runUntil(r.Goal.Settings.CompareInterval, attended)
}

// someAgentHas looks in the agents' logs. With no leader there is no status to go by.
func (w *world) someAgentHas(codes ...cluster.Code) bool {
	return slices.ContainsFunc(w.masters, func(m *master) bool { return m.agent != nil && slices.Contains(codes, m.agent.step.Code) })
}

// someAgentSays is for advice that has no code of its own.
func (w *world) someAgentSays(text string) bool {
	return slices.ContainsFunc(w.masters, func(m *master) bool {
		return m.agent != nil && strings.Contains(m.agent.step.Reason, text)
	})
}

// awaitsAnswer reports whether the last request is still to be taken, or is getting on.
func (w *world) awaitsAnswer() bool {
	s := &w.store
	if s.record == nil || s.record.Pending != nil && s.phase != cluster.Down && s.phase != cluster.Blocked {
		return true
	}
	if _, taken := s.record.Answers.To(s.desired.Request.ID); taken {
		return false
	}
	inSlot, _, _ := control.ReadRequest(background, s)
	return inSlot.Answerable()
}

func (w *world) followStatus() {
	s := &w.store
	says := func(advice string) bool { return strings.Contains(s.reason, advice) }
	switch {
	case w.fixControlFiles():
	case s.record != nil && s.record.Paused, s.code == cluster.CodeRolloutHeld:
		w.request(cluster.Request{Kind: cluster.AskResume})
	case (s.code == cluster.CodeNothingToRecover || says("the last recovery failed")) && w.nothingIsLeft():
		w.startEmpty()
	case says("had begun to adopt") && w.open == nil && w.now.Sub(w.lastFault) > ample && !w.disksAreSound(w.generations[adoptedToken]):
		w.startEmpty()
	case says("the store has a backup of generation"):
		name := cluster.BackupName(s.argumentOf("etcd-pilot restore"))
		if b := s.backup(name); b != nil && !b.damaged {
			w.request(cluster.Request{Kind: cluster.AskRestore, Backup: name, Gone: w.declareGone()})
		} else {
			w.request(cluster.Request{Kind: cluster.AskAccept})
		}
	case says("etcd-pilot recover") && s.code != cluster.CodeEarlierBackups && (w.quorumIsLost() || s.code == cluster.CodeDisksRewound):
		w.askToRecover()
	case s.code == cluster.CodeCommitUndecided && len(w.lost)+len(w.gone) > 0 && w.faults == 0 && w.now.Sub(w.lastFault) > ample:
		w.askToRecover()
	case says("etcd-pilot member rebuild"): // which takes back a master that was removed
		w.request(cluster.Request{Kind: cluster.AskMemberRebuild, Member: cluster.Name(s.argumentOf("etcd-pilot member rebuild"))})
	case s.phase != cluster.Blocked:
	case w.followRotationAdvice(), w.followTLSAdvice():
	case s.code == cluster.CodeStoreRewound:
		w.request(cluster.Request{Kind: cluster.AskAccept})
	case (s.code == cluster.CodeNoMajorityData || s.code == cluster.CodeCorruptAlarm) && len(s.soundBackups()) > 0:
		w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.soundBackups()...).Name})
	case s.code == cluster.CodeVersionTooOld,
		(s.code == cluster.CodeEarlierBackups || s.code == cluster.CodeMemberDiverged) && says("etcd-pilot set-version "):
		w.setDesired(cluster.MustVersion(s.argumentOf("etcd-pilot set-version")))
	case s.code == cluster.CodeEarlierBackups && len(s.soundBackups()) > 0:
		w.request(cluster.Request{Kind: cluster.AskRestore, Backup: pick(w, s.soundBackups()...).Name, Gone: w.gone})
	case s.code == cluster.CodeEarlierMarker && s.marker() && !w.adopting:
		w.tell("operator", "deletes the marker")
		s.set(control.MarkerKey, nil)
		w.startOver()
	case s.code == cluster.CodeEtcdFlagsFailed: // an older copy of the settings has come back
		w.setSnapshotCount(w.newID())
	case s.code == cluster.CodeOperationFailed:
		w.request(cluster.Request{Kind: cluster.AskRetry})
	}
}

// argumentOf returns the first argument of a command that the status advises.
func (s *store) argumentOf(command string) string {
	_, rest, _ := strings.Cut(s.reason, command+" ")
	return rest[:strings.IndexAny(rest, `" `)]
}

// nothingIsLeft reports whether neither a backup nor a master that the operator can reach has the cluster's data.
func (w *world) nothingIsLeft() bool {
	left := len(w.store.soundBackups()) > 0
	if r := w.store.record; r.Formed() {
		w.each(w.generations[r.Current.Token], func(m *master, d *directory) {
			left = left || d.votes() && !d.unreadable && !slices.Contains(w.gone, m.node.Name)
		})
	}
	return !left
}

// startEmpty follows the status' last resort. Masters that were lost for good are replaced by blank ones.
func (w *world) startEmpty() {
	w.tell("operator", "starts empty")
	w.tally["empty starts"]++
	for _, m := range w.masters {
		w.switchOff(m)
		w.wipe(m)
		w.after(2*time.Second, func() { w.switchOn(m) })
	}
	w.after(time.Second, func() { // when their last writes have landed
		s := &w.store
		s.loseRecord()
		s.set(control.MarkerKey, nil)
		s.backups = nil
	})
	w.store.forgetStatus()
	w.startOver()
}

// fixControlFiles writes again what the store has lost, or holds from an older copy, once a leader has said so.
func (w *world) fixControlFiles() bool {
	s := &w.store
	spec, key := cluster.Spec{Members: w.size, Version: w.spec}, w.wanted[len(w.wanted)-1]
	told := s.record.Formed() || s.code == cluster.CodeSpecMissing && w.open == nil || s.code == cluster.CodeEarlierBackups ||
		s.code == cluster.CodeEarlierData
	inForce := spec.Version
	if s.record.Formed() {
		inForce = s.record.Goal.Version // without a key the last version stays, as the status warns
	}
	if s.desired.Spec == spec && w.wanted.Has(cmp.Or(s.desired.Key, inForce)) || !told ||
		s.record.Formed() && !s.record.Goal.Overruled.IsZero() && s.desired.Spec == spec {
		return false
	}
	w.tell("operator", "writes the control files again")
	w.writeSpec()
	w.setKey(key)
	return true
}

// lostForGood are the masters that are off, and those that the operator has replaced by blank ones at new addresses.
func (w *world) lostForGood() []cluster.Name {
	names := slices.Clone(w.gone)
	for _, m := range w.masters {
		r := m.local.Record
		if !r.Formed() || r.Current.Assignment(m.node.Name) == nil || slices.Contains(names, m.node.Name) {
			continue
		}
		assigned := r.Current.Assignment(m.node.Name)
		if m.dir(r.Current.Dir(*assigned)) == nil && m.node.Address != cmp.Or(assigned.LastAt, r.Nodes[m.node.Name].Address) {
			names = append(names, m.node.Name)
		}
	}
	return names
}

// declareGone returns the names for --gone.
func (w *world) declareGone() (names []cluster.Name) {
	r := w.store.past[len(w.store.past)-1]
	for _, name := range w.lostForGood() {
		waitsFor := func(m *master) bool { // the store's last record may be one that nobody has saved
			return m.agent != nil && m.agent.step.Code == cluster.CodeRecordLost && m.local.Record.Current.Assignment(name) != nil
		}
		if r.Current == nil || r.Current.Assignment(name) != nil || slices.ContainsFunc(w.masters, waitsFor) {
			names = append(names, name)
			w.tally["masters declared gone"]++
		}
	}
	return names
}

// askToRecover falls back on the oldest backup after a recovery that failed: the freshest data may not be for etcd2.
func (w *world) askToRecover() {
	request := cluster.Request{Kind: cluster.AskRecover, Gone: w.declareGone()}
	if sound := w.store.soundBackups(); len(sound) > 0 && strings.Contains(w.store.reason, "the last recovery failed") {
		request.Kind, request.Backup = cluster.AskRestore, sound[0].Name
	}
	w.request(request)
}

// backUp asks for backups until there is a sound one of the present.
func (w *world) backUp() {
	s, revision, asked := &w.store, w.open.revision, time.Time{}
	done := w.runUntil(time.Minute, func() bool {
		if w.now.Sub(asked) > 5*time.Second {
			asked = w.now
			w.request(cluster.Request{Kind: cluster.AskBackup})
		}
		answer, _ := s.record.Answers.To(s.desired.Request.ID)
		b := s.backup(cluster.BackupName(answer.Text))
		return b != nil && !b.damaged && b.Revision >= revision
	})
	if !done {
		w.fail("it took no backup when asked, and is %s: %s", s.phase, s.reason)
	}
}
