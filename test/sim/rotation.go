package sim

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// credentials are whose certificate a member shows, and whose it accepts.
type credentials struct {
	signer  cluster.CASet
	trusted [2]cluster.CASet
}

func (c credentials) trusts(set cluster.CASet) bool { return slices.Contains(c.trusted[:], set) }

// firstCAs are those that every master begins with.
const firstCAs cluster.CASet = "first"

// followRotation issues a master's certificates, unless its directory lacks what the record calls for.
func (m *master) followRotation(r cluster.Rotation) (problem string) {
	own, next := m.cas.Own, m.cas.Next
	switch both := [2]cluster.CASet{own, next}; {
	case r.Step == cluster.TrustBoth && both == [2]cluster.CASet{r.From, r.To}:
		m.issued = credentials{own, both}
	case r.Step == cluster.SignNew && both == [2]cluster.CASet{r.From, r.To}:
		m.issued = credentials{next, both}
	case r.Step == cluster.DropOld && next == r.To:
		m.issued = credentials{next, [2]cluster.CASet{next}}
	case r.Step == cluster.TrustBoth, r.Step == cluster.SignNew && own != r.To, r.Step == cluster.DropOld && own == r.From:
		return "it lacks the CAs"
	default:
		m.issued = credentials{own, [2]cluster.CASet{own}}
	}
	m.cas.Follows = r
	return ""
}

// shows returns the CAs of the certificate that a running member shows. From 3.2 on, etcd reads that for every connection.
func (m *master) shows(d *directory) cluster.CASet {
	if d.setup.Version.AtLeast(3, 2) {
		return m.issued.signer
	}
	return d.credentials.signer
}

// oldClients has the one client of a history, for as long as a step would shut it out.
func (a *agent) oldClients(old bool) cluster.OldClients {
	w := a.world
	found := cluster.OldClients{Watched: w.now.Sub(a.master.supervisedSince)}
	if client := (cluster.Client{Address: cluster.Localhost, Name: "client"}); old {
		found.Latest = append(found.Latest, client)
	} else if !w.clientMoved.IsZero() {
		client.Idle = w.now.Sub(w.clientMoved) + 1
		found.Latest = append(found.Latest, client)
	}
	return found
}

// unusedFor is longer than a report takes to reach the leader.
const unusedFor = 5 * time.Second

// rotateCAs puts new CAs on the masters, and asks for the steps without waiting to be told.
func (w *world) rotateCAs() {
	if slices.ContainsFunc(w.masters, func(m *master) bool { return m.cas.Next != "" }) {
		return
	}
	w.tell("operator", "copies new CAs to the masters")
	next := cluster.CASet("next" + w.newID())
	for _, m := range w.masters {
		m.cas.Next = next
	}
	w.runUntil(12*time.Second, never)
	w.request(cluster.Request{Kind: cluster.AskRotateCAs})
	if w.oneIn(2) {
		w.trouble()
		w.request(cluster.Request{Kind: cluster.AskRotateCAs, Trust: cluster.TrustOptions{UnusedFor: unusedFor, Abort: w.oneIn(4)}})
	}
}

// followRotationAdvice does what the status says about a rotation, and reports whether it said anything.
func (w *world) followRotationAdvice() bool {
	s := &w.store
	if !s.record.Formed() {
		return false
	}
	r := s.record.Rotation
	switch {
	case s.code == cluster.CodeRotationWaiting && w.clientCAs != r.To:
		w.tell("operator", "gives the client a new certificate")
		w.clientCAs, w.clientMoved = r.To, w.now
	case s.code == cluster.CodeRotationWaiting:
		w.askForLastStep(cluster.AskRotateCAs)
	default:
		return false
	}
	return true
}

// askForLastStep sometimes aims a fault at the operation that follows.
func (w *world) askForLastStep(kind cluster.RequestKind) {
	w.request(cluster.Request{Kind: kind, Trust: cluster.TrustOptions{UnusedFor: unusedFor}})
	if w.oneIn(3) {
		w.strikes = 1
		w.aimed++
		w.after(10*time.Second, w.endAiming)
	}
}

func (w *world) endAiming() {
	w.strikes = 0
	w.after(time.Second, func() {
		if w.faults > 0 {
			w.endAiming()
		} else {
			w.aimed--
		}
	})
}

// checkRotation holds each step against the members that run, and against the client: rules 4 and 11.
func (w *world) checkRotation(r, was *cluster.Record) {
	step := r.Rotation.Step
	taken := was != nil && was.UID == r.UID && was.Term == r.Term && was.Rotation.Step != step
	if !taken || step != cluster.SignNew && step != cluster.DropOld {
		return
	}
	w.tally["rotations that got to "+string(step)]++
	if w.clientCAs != r.Rotation.To {
		w.fail("rule 11: the rotation went on to %s, and the client has a certificate from the old CA", step)
	}
	w.each(w.generations[r.Current.Token], func(m *master, d *directory) {
		switch {
		case !d.up || !d.votes() || m.isCopy:
		case !d.credentials.trusts(r.Rotation.To):
			w.fail("rule 4: the rotation went on to %s, and %s does not trust the new CAs", step, m.node.Name)
		case step == cluster.DropOld && m.shows(d) != r.Rotation.To:
			w.fail("rule 4: the old CAs were dropped, and %s has a certificate from them", m.node.Name)
		}
	})
}
