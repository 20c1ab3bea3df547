package plan

import (
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Status describes the cluster as one agent sees it, with the step that it has just chosen.
func Status(v *cluster.View, step Step) cluster.Status {
	p := newPlanner(v)
	s := cluster.Status{
		Format: cluster.Format, UpdatedAt: v.Now.UTC(), Phase: step.Phase, Code: step.Code, Reason: step.Reason,
		Members: []cluster.MemberStatus{}, Warnings: []string{}, Problems: cluster.Problems{},
		LastVerified: v.Work.Verified.UTC(), JournalThrough: v.Work.Journal.Through.UTC(),
	}
	if p.record == nil {
		return s
	}
	r, goal := p.record, p.record.Goal
	if Leading(v) && v.Desired.Read {
		goal = goal.With(v.Desired)
	}
	s.Leader, s.Generation, s.Paused = r.Leader.Name, r.Edition().Committed, r.Paused
	spares := p.spares()
	s.Spares, s.Removed = where(spares, not(p.wasRemoved)), where(spares, p.wasRemoved)
	s.DesiredVersion, s.DesiredMembers, s.API = goal.Version, goal.Members, p.api()
	s.Version, s.Unmanaged = p.running(), p.current.Unmanaged()
	s.Members = slices.Grow(s.Members, len(p.members()))
	for _, name := range p.members() {
		s.Members = append(s.Members, p.memberStatus(name))
	}
	if p.op != nil {
		s.Operation = &cluster.Progress{Kind: p.op.Kind, Step: p.op.Stage().Kind, Done: p.op.At, Total: len(p.op.Stages)}
	}
	if n := len(r.History); n > 0 {
		s.LastOperation = &r.History[n-1]
	}
	if b := v.Work.LastBackup; b != nil {
		s.LastBackup = &cluster.BackupStatus{Name: b.Name, Time: b.Time.UTC(), Verified: b.Verified, Size: b.Size}
		s.RestorableTo = p.restorableTo().UTC()
	}
	s.CopiedThrough, s.LastDrill = p.copiedThrough(), p.lastDrill()
	s.Problems = append(s.Problems, p.problems(goal, step)...)
	s.Warnings = s.Problems.Texts()
	return s
}

func (p *planner) figures(name cluster.Name) cluster.Figures {
	h := p.health(name)
	f := cluster.Figures{DBBytes: h.DBBytes, DiskSyncMs: float64(h.SyncMicros) / 1000}
	if h.DBBytes > 0 {
		f.QuotaBytes = p.report(name).Limits.QuotaBytes
	}
	// The members are probed at different moments, so their indexes are compared only for one that does not keep up at all.
	switch {
	case h.RaftIndex == 0:
	case h.Serving:
		f.Lag = new(h.Behind)
	case p.hasQuorum():
		f.Lag = new(h.Behind)
		for _, other := range where(p.members(), p.serves) {
			*f.Lag = max(*f.Lag, p.health(other).RaftIndex-h.RaftIndex)
		}
	}
	return f
}

func (p *planner) memberStatus(name cluster.Name) cluster.MemberStatus {
	assigned, node, h := *p.current.Assignment(name), p.record.Nodes[name], p.health(name)
	m := cluster.MemberStatus{
		Name: name, Address: node.Address.String(), ClientURL: node.DirectURL(p.record.Schemes.Client, node.Real.Client),
		Version: h.Version, Role: cluster.RoleVoter, Healthy: p.serves(name),
		RaftLeader: h.RaftLeader, Problem: p.troubleIn(p.current, name), Figures: p.figures(name),
	}
	if m.Version.IsZero() {
		m.Version = assigned.Version
	}
	if !node.Address.IsValid() {
		m.Address, m.ClientURL = "", ""
	}
	if s := p.report(name).APIServer; s != nil {
		m.APIServer = &cluster.APIServerStatus{Backend: s.Backend, Healthy: s.Healthy}
	}
	if listed, ok := p.listed(name); listed.Learner || !ok && assigned.State != cluster.Voter {
		m.Role = cluster.RoleLearner
	}
	return m
}
