package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// proposal is an operation that has not begun, and all that stands in its way.
type proposal struct {
	Operation cluster.Operation
	// Blockers need a person. Waits pass by themselves.
	Blockers, Waits cluster.Problems
}

// block adds a blocker, unless its text is empty or it is there already.
func (o *proposal) block(code cluster.Code, text string) {
	if blocker := cluster.NewProblem(code, "", text); text != "" && !slices.Contains(o.Blockers, blocker) {
		o.Blockers = append(o.Blockers, blocker)
	}
}

// refuse adds a blocker that only a request can meet. The request is then answered with it, and the cluster is not blocked.
func (o *proposal) refuse(text string) { o.block(cluster.CodeRequestRefused, text) }

func (o *proposal) wait(code cluster.Code, text string) {
	o.Waits = append(o.Waits, cluster.NewProblem(code, "", text))
}

// These are refusals that several kinds of request share.
const (
	notFormed        = "the cluster has not formed"
	leaderNotServing = `the leader's etcd is not serving: see "etcd-pilot status"`
)

const deniedProblem = "etcd's own authentication shuts the agents out: run them with --pki-dir holding the CA's key, " +
	`on etcd 3.2 or later with client-cert-auth, where they are the user "root"; ` +
	"or put a certificate for that user beside an adopted one, as root-client.crt and .key; or turn authentication off"

// propose works out a change of version, and checks all that can be checked before it begins.
func (p *planner) propose(to cluster.Version, move bool) (o proposal) {
	if !to.Supported() {
		o.block(cluster.CodeVersionUnsupported, to.Unsupported())
		return o
	}
	var blocker string
	o.Operation, blocker = p.route(to, move)
	if blocker != "" {
		o.block(cluster.CodeVersionTooOld, blocker)
		return o
	}
	op, survey := o.Operation, p.survey()
	o.block(cluster.CodeAdoptionIncomplete, p.adoptionProblem())
	p.checkAgreement(&o)
	p.checkAgents(&o, p.members())
	p.checkAPIServers(&o)
	if op.Source.Move == cluster.MoveAll {
		o.block(cluster.CodeDataTooLarge, survey.Unfit(p.limits(p.members()).On(to)))
	} else if !to.HasV2() && survey.Keys > 0 {
		o.block(cluster.CodeV2KeysStray, strayKeys(sortedKeys(survey.Others), fmt.Sprintf("etcd %s cannot keep", to)))
	}
	if len(survey.Kept) > 0 && !to.HasV2() {
		o.block(cluster.CodeV2KeysKept, cluster.KeptKeys(sortedKeys(survey.Kept), to))
	}
	// A backup is unpacked to be checked; a new generation takes twice its size while it is restored.
	room := p.dataBytes()
	if len(op.Members) > 0 {
		room *= 2
	}
	for _, name := range where(p.members(), p.present) {
		if p.health(name).Denied {
			o.block(cluster.CodeAuthDenied, deniedProblem)
		}
		o.block(cluster.CodeDiskSpaceLow, p.roomProblem(name, room))
	}
	if troubles := p.troubles(p.current); troubles != "" {
		o.wait(cluster.CodeMemberDown, "waiting for "+troubles)
	}
	if len(p.unknownMembers()) > 0 {
		o.wait(cluster.CodeOperationWaiting, "waiting for etcd's member list to match the record")
	}
	if own := p.current.Assignment(p.Self.Name); p.Work.Survey == nil && (own == nil || own.Version.HasV2()) {
		o.wait(cluster.CodeOperationWaiting, cmp.Or(p.Work.Routine[cluster.JobSurvey].Problem, "reading the v2 keyspace"))
	}
	return o
}

// checkAgents checks that each agent has the binaries, ports and keys for an operation.
func (p *planner) checkAgents(o *proposal, names []cluster.Name) {
	names = where(names, p.present)
	for _, v := range versions(o.Operation) {
		lacking := where(names, func(name cluster.Name) bool { return !p.canRun(name, v) })
		unable := where(lacking, func(name cluster.Name) bool { return !p.report(name).Downloads })
		failed := where(lacking, func(name cluster.Name) bool { return p.report(name).Unfetched[v] != "" })
		switch {
		case len(unable) > 0:
			o.block(cluster.CodeEtcdMissing, fmt.Sprintf("%s no etcd %s: put it at %s/etcd in a directory that --etcd-dir names, "+
				"or set --etcd-mirror", verb(unable, "has", "have"), v, v))
		case len(failed) > 0:
			o.block(cluster.CodeEtcdMissing, fmt.Sprintf("%s no etcd %s (%s): put it at %s/etcd in a directory that --etcd-dir names",
				verb(failed, "has", "have"), v, p.report(failed[0]).Unfetched[v], v))
		case len(lacking) > 0:
			o.wait(cluster.CodeDownloadingEtcd, fmt.Sprintf("%s etcd %s", verb(lacking, "downloads", "download"), v))
		}
	}
	for _, name := range names {
		if problem := p.report(name).Unready; problem != "" && len(o.Operation.Members) > 0 && p.op == nil {
			o.block(cluster.CodeMasterUnready, fmt.Sprintf("on %s, %s", name, problem))
		}
	}
	// Such an operation stops etcd before the members fetch their data.
	if away := where(names, p.cutOff); len(away) > 0 && o.Operation.Source.Final && p.op == nil {
		o.wait(cluster.CodeStoreUnreachable, "waiting until "+cluster.List(away)+" can reach the store and the other agents")
	}
	p.checkPorts(o)
	if kindOf(o.Operation.Kind).data == startsEmpty {
		return // it reads no backup, and needs none
	}
	o.block(cluster.CodeBackupsNeedSettings, p.backupsStopped())
	if keyless := where(names, not(p.canDecrypt)); len(keyless) > 0 {
		o.block(cluster.CodeBackupKeyMissing,
			fmt.Sprintf("%s no key for ageRecipients, and could not read a backup: give every agent --age-identity",
				verb(keyless, "has", "have")))
	}
}

// canRun reports whether a master is ready to run a version. One that cannot download it may run a later patch in its
// place: if the cluster is at that version already, and under kops, which ships only the newest patch of each minor and
// lets the spec name any.
func (p *planner) canRun(name cluster.Name, v cluster.Version) bool {
	r := p.report(name)
	present, _ := p.current.Versions()
	_, hasLater := r.Versions.StandIn(v)
	return r.Versions.Has(v) || hasLater && !r.Downloads && (v == present || p.record.Goal.Settings.FollowSpec)
}

func (p *planner) canDecrypt(name cluster.Name) bool {
	to := p.record.Goal.Settings.AgeRecipients
	return len(to) == 0 || slices.ContainsFunc(p.report(name).Recipients, func(r cluster.Recipient) bool {
		return slices.Contains(to, r)
	})
}

func (p *planner) roomProblem(name cluster.Name, bytes int64) string {
	const coarse = 64 << 20 // so that the sentence does not change with every write
	need := (bytes + cluster.DiskMargin + coarse - 1) / coarse * coarse
	if !p.present(name) || p.report(name).FreeBytes >= need {
		return ""
	}
	return fmt.Sprintf("%s needs %s free in its data directory: make room there", name, cluster.Size(need))
}

// orderDownloads has every agent fetch what an operation needs. It returns nil once that is on record.
func (p *planner) orderDownloads(op cluster.Operation, phase cluster.Phase) *Step {
	needed := versions(op)
	for _, r := range p.reports {
		for _, v := range needed {
			if r.Downloads && !r.Versions.Has(v) && !p.record.Wanted.Has(v) {
				step := say(cluster.CodeDownloadingEtcd, phase, "%s: fetching etcd %s", op.Why, cluster.List(needed.Strings()))
				return p.swapping(step, func(r *cluster.Record) { r.Wanted = needed })
			}
		}
	}
	return nil
}

// pursue begins a proposal, or says what holds it up. Waiting is the phase to show while that will pass by itself.
func (p *planner) pursue(o proposal, waiting cluster.Phase) *Step {
	switch {
	case len(o.Blockers) > 0:
		return say(o.Blockers[0].Code, cluster.Blocked, "%s", o.Blockers[0].Text)
	case len(o.Waits) > 0:
		return cmp.Or(p.orderDownloads(o.Operation, waiting), say(o.Waits[0].Code, waiting, "%s: %s", o.Operation.Why, o.Waits[0].Text))
	}
	return cmp.Or(p.compareBeforeCopy(o.Operation), p.begin(o.Operation))
}

// desiredProblem says what is wrong with the operator's files, if that leaves the desired state unknown.
func (p *planner) desiredProblem() string { return cmp.Or(p.Desired.KeyProblem, p.Desired.SpecProblem) }

func (p *planner) changeVersion() *Step {
	to := p.record.Goal.Version
	switch failed := p.record.Failed; {
	case p.desiredProblem() != "":
		return say(cluster.CodeControlFileInvalid, cluster.Blocked, "%s", p.desiredProblem())
	case !p.Desired.Read:
		return say(cluster.CodeReadingStore, p.phase(), "reading the control files")
	case to.IsZero() || p.atVersion(to):
		return nil
	case failed != nil && failed.Version == to:
		return say(cluster.CodeOperationFailed, cluster.Blocked,
			`%s; fix that and run "etcd-pilot retry", or choose another version`, failed.Reason)
	}
	o, phase := p.propose(to, false), cluster.Working
	if p.troubles(p.current) != "" {
		phase = cluster.Degraded
	}
	// What would block it shows before its time has come, and its binaries are fetched.
	if step := p.awaitTurnForVersion(o.Operation.Why); step != nil && len(o.Blockers) == 0 {
		return cmp.Or(p.orderDownloads(o.Operation, phase), p.whileWaiting(step))
	}
	return p.pursue(o, phase)
}
