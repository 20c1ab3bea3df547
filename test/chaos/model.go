package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// modelPrefix holds the keys that the model describes. Only its writer touches them.
const modelPrefix = "/registry/model/"

// mostLate is far more than a running journal needs, and less than a change of leader takes. So a time in a pause of
// the journal must be refused.
const mostLate = time.Second

// state is what the cluster held after one transaction, restore or recovery.
type state struct {
	data rig.Data
	// sent is when it was first asked for, so the cluster cannot have held it earlier.
	sent time.Time
	// acknowledged is when the answer came, so by then the cluster had left every earlier state.
	acknowledged time.Time
	// dated is the latest time that the journal may give it. etcd keeps no times, so the journal dates a change by when
	// the leader learned of it. That may be after the acknowledgement, but not after the change was seen in the store,
	// nor by more than mostLate.
	dated time.Time
}

// model is every state of the cluster, in order. There is one writer, and it learns the outcome of each
// transaction before it sends the next, so there is only one order.
type model struct {
	states []state
	// since is the earliest time that may be restored to.
	since time.Time
}

func newModel(now time.Time) *model { return &model{states: []state{{data: rig.Data{}}}, since: now} }

func (m *model) forgetPast(now time.Time) { m.since = now }

func (m *model) now() rig.Data { return m.states[len(m.states)-1].data }

// onlyNow is the list of allowed states for a cluster that must not have lost any write.
func (m *model) onlyNow() []state { return m.states[len(m.states)-1:] }

// add notes the next state.
func (m *model) add(data rig.Data, sent, acknowledged time.Time) {
	m.states = append(m.states, state{data, sent, acknowledged, acknowledged})
}

// stored notes that the states from an index on were seen in the store at a time.
func (m *model) stored(from int, at time.Time) {
	for i := from; i < len(m.states); i++ {
		m.states[i].dated = slices.MinFunc([]time.Time{at, m.states[i].acknowledged.Add(mostLate)}, time.Time.Compare)
	}
}

// at returns the states that the cluster may have held at a time. The journal counts in whole milliseconds.
func (m *model) at(t time.Time) []state {
	states := m.from(t)
	if later := slices.IndexFunc(states, func(s state) bool { return s.sent.Truncate(time.Millisecond).After(t) }); later >= 0 {
		return states[:later]
	}
	return states
}

// from returns the states that the cluster may have held at a time or after it.
func (m *model) from(t time.Time) []state {
	first := 0
	for i, s := range m.states {
		if !s.dated.After(t) {
			first = i
		}
	}
	return m.states[first:]
}

// oneOf fails unless got is exactly one of the allowed states, and then says what it is instead.
func (m *model) oneOf(allowed []state, got rig.Data) error {
	same := func(s state) bool { return maps.Equal(s.data, got) }
	if slices.ContainsFunc(allowed, same) {
		return nil
	}
	first, last := allowed[0], allowed[len(allowed)-1]
	if i := slices.IndexFunc(m.states, same); i >= 0 {
		return fmt.Errorf("it holds %s, but should hold one from %s to %s", m.states[i], first, last)
	}
	return fmt.Errorf("it holds a state that never was; beside %s, %w", last, difference(got, last.data))
}

func (s state) String() string {
	return fmt.Sprintf("state %q (sent %s, acknowledged %s)",
		s.data[guardKey], cluster.FineStamp(s.sent), cluster.FineStamp(s.acknowledged))
}

// difference is nil only if got is exactly want.
func difference(got, want rig.Data) error {
	var problems []string
	if keys := got.Missing(want); len(keys) > 0 {
		problems = append(problems, "missing or changed: "+cluster.Some(keys))
	}
	extra := slices.DeleteFunc(slices.Sorted(maps.Keys(got)), func(key string) bool {
		_, wanted := want[key]
		return wanted
	})
	if len(extra) > 0 {
		problems = append(problems, "should not be there: "+cluster.Some(extra))
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}

// modelled returns the keys that the model describes.
func modelled(all rig.Data) rig.Data {
	data := maps.Clone(all)
	maps.DeleteFunc(data, func(key, _ string) bool { return !strings.HasPrefix(key, modelPrefix) })
	return data
}
