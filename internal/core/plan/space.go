package plan

import (
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func (p *planner) noSpace() bool {
	return slices.ContainsFunc(p.members(), func(name cluster.Name) bool { return p.health(name).NoSpace })
}

// hasRoom reports whether a database of a known size leaves a tenth of the quota free. With less, the alarm would be back at once.
func (p *planner) hasRoom(name cluster.Name, bytes int64) bool {
	return bytes > 0 && bytes < p.report(name).Limits.QuotaBytes/10*9
}

func (p *planner) defragmentedWithin(d time.Duration) bool {
	return slices.ContainsFunc(p.record.History, func(o cluster.Outcome) bool {
		return o.Kind == cluster.Defragment && p.since(o.Ended) < d
	})
}

func (p *planner) defragmenting(names []cluster.Name) (script []cluster.Stage) {
	for _, name := range p.followersFirst(names) {
		script = append(script, cluster.Stage{Kind: cluster.StageDefragment, Member: name})
	}
	return script
}

// reclaimSpace deals with a NOSPACE alarm, which refuses every write.
func (p *planner) reclaimSpace() *Step {
	if !p.noSpace() {
		return nil
	}
	present := where(p.members(), p.serves)
	full := where(present, func(name cluster.Name) bool { return !p.hasRoom(name, p.health(name).DBBytes) })
	shrinkable := where(full, func(name cluster.Name) bool { return p.hasRoom(name, p.health(name).DBInUse) })
	// Before 3.4 etcd does not say what defragmenting would free, and no version says what compacting would.
	compacts := p.record.Goal.Settings.KeepRevisions > 0
	worthTrying := len(full) > 0 && (compacts || p.health(full[0]).DBInUse == 0) && !p.defragmentedWithin(time.Minute)
	if len(shrinkable) < len(full) && !worthTrying || len(full) > 0 && !p.canStop(full[0]) {
		return p.reportFull(full)
	}
	if p.defragmentedWithin(2 * time.Second) { // the reports may be from before
		return say(cluster.CodeNoSpace, cluster.Working, "waiting for the NOSPACE alarm to clear")
	}
	script := stages(cluster.StageDisarm)
	if len(full) > 0 { // all hold the same data, and a report may be from before the last writes
		script = append(p.defragmenting(present), script...)
	}
	if compacts && len(full) > 0 {
		script = append(stages(cluster.StageCompact), script...)
	}
	return p.begin(cluster.Operation{Kind: cluster.Defragment, Why: "making room, since etcd refuses writes", Stages: script})
}

// reportFull makes way for a roll of new flags, which may raise the quota.
func (p *planner) reportFull(full []cluster.Name) *Step {
	if step := p.restartUnsettled(); step != nil {
		return step
	}
	var enough int64
	for _, name := range p.members() {
		enough = max(enough, 2*p.health(name).DBBytes, p.report(name).Limits.QuotaBytes)
	}
	quota := p.limits(full).QuotaBytes
	return say(cluster.CodeNoSpace, cluster.Blocked,
		"etcd refuses writes, because its database has reached the quota of %s: delete keys and compact; or in control/settings.yaml "+
			`set keepRevisions, or "etcdFlags: {quota-backend-bytes: %d}", which counts on every master without that --etcd-flag`,
		cluster.Size(quota), max(enough, 2*quota))
}

func (p *planner) freeUnusedSpace() *Step {
	bloated := p.bloated()
	if len(bloated) == 0 || p.troubles(p.current) != "" || p.defragmentedWithin(longPatience) {
		return nil
	}
	return p.begin(cluster.Operation{Kind: cluster.Defragment, Why: "freeing unused space", Stages: p.defragmenting(bloated)})
}

// bloated returns the members that defragmenting would at least halve, by an amount that matters.
func (p *planner) bloated() []cluster.Name {
	return where(p.members(), func(name cluster.Name) bool {
		h := p.health(name)
		free := h.DBBytes - h.DBInUse
		return h.DBInUse > 0 && free > h.DBInUse && free > min(128<<20, p.report(name).Limits.QuotaBytes/4)
	})
}

func (p *planner) stageCompact() *Step {
	return p.orAdvance(p.once(cluster.JobCompact, p.working()))
}

// stageDefragment counts as a stop under safety rule 4, since the member answers nothing meanwhile. Its client port
// leads elsewhere throughout the stage. The connections that it has already are moved by restarting it first, since only
// an etcd that shuts down can tell its clients to dial again without failing a request.
func (p *planner) stageDefragment() *Step {
	name := p.op.Stage().Member
	_, begun := p.Work.Stage[cluster.JobDefragment]
	switch assigned := p.current.Assignment(name); {
	case begun:
	case p.op.Rolling == name && !p.healthy(name):
		return p.awaitRestarted(name)
	case p.record.Paused && p.op.Rolling == "":
		return p.giveUp(cluster.Aborted, wasPaused)
	case !p.serves(name) || !p.canStop(name):
		return p.awaitHealth()
	case p.op.Rolling == "" && len(p.members()) >= 3 && p.forwarding() && !p.noSpace() && !p.membersDisagree():
		moved := assigned.Setup
		moved.Restarts++
		return p.restartMember(name, moved)
	}
	return p.orAdvance(p.once(cluster.JobDefragment, p.working()))
}

func (p *planner) stageDisarm() *Step {
	full := where(p.members(), func(name cluster.Name) bool { return p.serves(name) && !p.hasRoom(name, p.health(name).DBBytes) })
	switch {
	case len(full) == 0:
		return p.orAdvance(p.once(cluster.JobDisarm, p.working()))
	case p.stuck() < patience/4: // the reports may be from before
		return p.working()
	}
	return p.giveUp(cluster.Failed, "%s still full", verb(full, "is", "are"))
}
