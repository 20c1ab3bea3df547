package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// form creates the first generation.
func (p *planner) form() *Step {
	if p.current != nil {
		return nil
	}
	goal := p.record.Goal
	switch obstacleCode, obstacle := p.obstacleToForming(); {
	case !p.Desired.Read || !p.Inventory.Read:
		return say(cluster.CodeReadingStore, cluster.Forming, "checking that the store holds no earlier cluster")
	case p.desiredProblem() != "":
		return say(cluster.CodeControlFileInvalid, cluster.Blocked, "%s", p.desiredProblem())
	case obstacle != "":
		return say(obstacleCode, cluster.Blocked, "%s", obstacle)
	case goal.Members == 0 || goal.Version.IsZero() || p.Desired.Spec.Members == 0:
		// If the spec has been deleted, the marker may have been deleted with it.
		return say(cluster.CodeSpecMissing, cluster.Blocked, `the store has no cluster spec: run "etcd-pilot init", or check --store`)
	case p.record.Paused:
		return say(cluster.CodePaused, cluster.Forming, `paused: run "etcd-pilot resume" to form the cluster`)
	case p.record.Failed != nil && p.record.Failed.Version == goal.Version:
		return say(cluster.CodeOperationFailed, cluster.Blocked, `%s; fix that and run "etcd-pilot retry"`, p.record.Failed.Reason)
	case p.specMayBeInUse():
		return say(cluster.CodeReadingStore, cluster.Forming, "the spec is not new, so it may have been used: waiting %s in case "+
			"a running cluster puts its record back", recordReturnsWithin)
	}
	return p.pursue(p.proposeForming(goal.Version), cluster.Forming).and(func(r *cluster.Record) {
		if r.Operation != nil {
			p.assignStandby(r, nil)
		}
	})
}

const (
	// specIsNewFor is how long after a spec was written a cluster forms from it at once.
	specIsNewFor = time.Minute
	// recordReturnsWithin allows for masters that have all been rebooted, and wait for silence before one leads.
	// The rest is about twice as long as a leader takes to see that its record has gone, and to rebuild it.
	recordReturnsWithin = cluster.SilentAfter + 15*time.Second
)

// specMayBeInUse gives a cluster that has lost every other trace in the store, and is unreachable, time to show itself.
// A wrong clock only makes this wait when it need not, or the other way round.
func (p *planner) specMayBeInUse() bool {
	written := p.Inventory.SpecWritten
	return !written.IsZero() && p.since(written) > specIsNewFor && p.stuck() < recordReturnsWithin
}

func (p *planner) proposeForming(version cluster.Version) (o proposal) {
	size, names := p.record.Goal.Members, p.founders(p.record.Goal.Members)
	o.Operation = cluster.Operation{
		Kind: cluster.Form, Why: fmt.Sprintf("forming a cluster of %d at %s", size, version), To: version, Members: names,
		Stages: stages(cluster.StageStandby, cluster.StageCommit, cluster.StageOpen, cluster.StageFinish),
	}
	o.block(cluster.CodeVersionUnsupported, version.Unsupported())
	if version.Supported() {
		p.checkAgents(&o, names)
	}
	if len(names) < size {
		text := fmt.Sprintf("%d of %d agents are here (%s)%s", len(names), size, cluster.List(names), p.missingAgents())
		o.Waits = append(cluster.Problems{cluster.NewProblem(cluster.CodeTooFewAgents, "", text)}, o.Waits...)
	}
	return o
}

// founders picks up to size agents for a new generation: this one, then members, then spares that were not removed.
func (p *planner) founders(size int) []cluster.Name {
	chosen := map[cluster.Name]bool{}
	for _, name := range slices.Concat([]cluster.Name{p.Self.Name}, where(p.members(), p.present), where(p.spares(), not(p.wasRemoved))) {
		if len(chosen) < size {
			chosen[name] = true
		}
	}
	return sortedKeys(chosen)
}

// obstacleToForming is safety rule 3: it returns "" only if nothing suggests that there has been a cluster here.
func (p *planner) obstacleToForming() (code cluster.Code, text string) {
	var used []cluster.Name
	for _, r := range append([]*cluster.Report{&p.Self}, p.Peers...) {
		blank := r.Saved.Committed == 0
		for dir, u := range r.Instances.All() {
			_, ours := dir.Generation(p.record.UID)
			blank = blank && (ours || u.Content == cluster.Absent)
		}
		if !blank {
			used = append(used, r.Name)
		}
	}
	switch newest := p.Inventory.Newest; {
	case !p.Inventory.Read:
		return cluster.CodeReadingStore, "the store has not been searched for an earlier cluster"
	case newest != nil:
		first := ""
		if p.record.Goal.Version.IsV2() && newest.Version.Major >= 3 {
			first = fmt.Sprintf(`"etcd-pilot set-version %s --no-wait", since etcd2 cannot hold their data, and then `, newest.Version)
		}
		cure := fmt.Sprintf(`"etcd-pilot restore %s"`, newest.Name)
		if newest.UID != "" { // another tool's backup has no journal
			cure = recoverOrRestore(newest.Name)
		}
		return cluster.CodeEarlierBackups, fmt.Sprintf(
			"the store holds backups of an earlier cluster, so no empty one is formed: run %s%s, or use another --store", first, cure)
	case len(used) > 0:
		return cluster.CodeEarlierData, fmt.Sprintf("%s data of an earlier cluster, so no empty one is formed: "+
			"check --store and --data-dir", verb(used, "has", "have"))
	case p.record.Adopting != "":
		return cluster.CodeEarlierData, fmt.Sprintf("%s had begun to adopt a cluster, so no empty one is formed: "+
			"start its agent again with that data; or, %s", p.record.Adopting, startEmpty)
	case p.Inventory.Marker:
		return cluster.CodeEarlierMarker, "the store says that a cluster was created here, and has no backup of it: bring back its disks, " +
			"start again the agent that had begun to adopt it, or delete control/etcd-cluster-created to form an empty one"
	}
	return code, ""
}
