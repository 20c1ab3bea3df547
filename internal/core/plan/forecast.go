package plan

import (
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Forecast is what a change would take: the same script that the leader would record, and what its preflight finds.
type Forecast struct {
	Kind      cluster.OperationKind `json:"kind,omitempty"`
	From      cluster.Version       `json:"from"`
	To        cluster.Version       `json:"to"`
	Summary   string                `json:"summary"`
	Steps     []ForecastStep        `json:"steps"`
	WriteGap  string                `json:"writeGap,omitempty"`
	Blockers  []string              `json:"blockers"`
	Notes     []string              `json:"notes"`
	Manifests []ManifestEdit        `json:"manifests,omitempty"`
	// Rehearsal is added by the command that asks for one.
	Rehearsal *cluster.Rehearsal `json:"rehearsal,omitempty"`
}

// ForecastStep is one stage.
type ForecastStep struct {
	Stage   cluster.StageKind `json:"stage"`
	Version cluster.Version   `json:"version,omitzero"`
	Does    string            `json:"does"`
}

// Foresee runs the planner on a leader's view as if the desired version were to. Zero stands for the present one.
func Foresee(v cluster.View, to cluster.Version) Forecast {
	p := newPlanner(&v)
	f := Forecast{To: to, Steps: []ForecastStep{}, Blockers: []string{}, Notes: []string{}}
	if to.IsZero() {
		f.To = p.record.Goal.With(v.Desired).Version
		if p.desiredProblem() != "" {
			f.Blockers = append(f.Blockers, p.desiredProblem())
		}
	}
	f.From, _ = p.current.Versions()
	var o proposal
	switch {
	case p.current == nil:
		o = p.proposeForming(f.To)
		o.block(p.obstacleToForming())
	case p.atVersion(f.To):
		f.Summary = fmt.Sprintf("nothing to do: the cluster is at %s", f.To)
		f.Notes = append(f.Notes, p.healthNotes()...)
		return f
	default:
		o = p.propose(f.To, false)
	}
	op := o.Operation
	if failed := p.record.Failed; failed != nil && failed.Version == f.To {
		o.block(cluster.CodeOperationFailed, failed.Reason+`; fix that and run "etcd-pilot retry"`)
	}
	f.Kind, f.Summary = op.Kind, op.Why
	f.Blockers, f.Notes = append(f.Blockers, o.Blockers.Texts()...), append(f.Notes, p.healthNotes()...)
	for _, wait := range o.Waits {
		if wait.Code != cluster.CodeMemberDown {
			f.Notes = append(f.Notes, wait.Text)
		}
	}
	if op.Kind == "" {
		f.Summary = fmt.Sprintf("no way from %s to %s", f.From, f.To)
		return f
	}
	f.Steps = Steps(op)
	f.WriteGap, f.Notes = p.writeGap(op), append(f.Notes, p.notes(op)...)
	p.foreseeAPIServers(&f, op)
	return f
}

// Steps describes an operation's stages.
func Steps(op cluster.Operation) []ForecastStep {
	steps := make([]ForecastStep, len(op.Stages))
	for i, s := range op.Stages {
		steps[i] = ForecastStep{Stage: s.Kind, Version: s.Version, Does: describe(op, s)}
	}
	return steps
}

func (p *planner) healthNotes() (w sentences) {
	troubles := p.troubles(p.current)
	w.add(troubles != "" && p.hasQuorum(),
		"the cluster is without %s, and no change of version starts until every member is healthy", troubles)
	w.add(troubles != "" && !p.hasQuorum(), `there is no quorum without %s, so nothing starts: see "etcd-pilot status"`, troubles)
	return w
}

func (p *planner) writeGap(op cluster.Operation) string {
	restarts := ""
	if len(p.members()) < 3 {
		restarts = "; with fewer than three members, also one for each restart"
	}
	switch {
	case kindOf(op.Kind).data == startsEmpty:
		return ""
	case op.Source.Live:
		return "a fraction of a second at the commit, whatever the size of the data" + restarts
	case op.Source.Final:
		return fmt.Sprintf("from the stop to the commit, while %s is saved, restored and started: seconds to minutes, growing with the data%s",
			cluster.Size(p.dataBytes()), restarts)
	case op.To.IsV2():
		return "one election, when raft's leader restarts" + restarts
	}
	return "none but the handover of raft's leadership" + restarts
}

func (p *planner) notes(op cluster.Operation) (w sentences) {
	w.add(p.record.Paused, `the cluster is paused: nothing starts until "etcd-pilot resume"`)
	w.add(p.op != nil, "an operation is under way, and this is planned from where it has got to")
	if notes := kindOf(op.Kind).notes; notes != nil {
		w = append(w, notes(p, op)...)
	}
	return slices.Concat(w, p.rolloutNotes(op), p.clientNotes())
}

func (p *planner) upgradeNotes(op cluster.Operation) (w sentences) {
	w.add(op.Source.Final, "with authentication on, etcd cannot go from 3.4 or earlier to 3.5 one member at a time: "+
		"turn it off for the upgrade to avoid the write gap")
	return w
}

func (p *planner) switchoverNotes(cluster.Operation) (w sentences) {
	survey := p.survey()
	others := slices.DeleteFunc(sortedKeys(survey.Others), func(prefix string) bool { return prefix == cluster.GuardKey })
	w.add(p.Work.Survey != nil, "%s (%s) will move to v3", cluster.Keys(survey.Keys), cluster.Size(survey.Bytes))
	w.add(len(survey.Kept) > 0, "keys under %s stay on the v2 API", cluster.List(sortedKeys(survey.Kept)))
	w.add(len(others) > 0, "keys under %s move too: if their owner speaks only v2, list them under keepV2 in control/settings.yaml",
		cluster.List(others))
	return w
}
