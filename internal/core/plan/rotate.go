package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file changes the CAs. The operator puts the new ones on every master, and the record says what to do with them.
// It takes two operations, so that repairs and other changes go on while the operator sees to the clients.

const (
	rotateAgain   = `run "etcd-pilot pki rotate" again`
	reissueAdvice = `issue each client's certificate again with "etcd-pilot pki client", and restart every kube-apiserver and other client`
	tidyAdvice    = `run "mv next/* . && rmdir next" in --pki-dir, once every cluster that uses that directory has got this far`
)

func (p *planner) proposeRotation(request cluster.Request) (o proposal) {
	rotation := p.record.Rotation
	o.Operation = cluster.Operation{Kind: cluster.RotateCAs, Why: "rotating the CAs"}
	switch {
	case p.current == nil:
		o.refuse(notFormed)
	case p.enablingTLS():
		o.refuse(`TLS is being enabled: finish that with "etcd-pilot tls enable" first`)
	case request.Trust.Abort && rotation.Step != cluster.TrustBoth:
		o.refuse("no rotation can be aborted: that works only until the members have certificates from the new CAs")
	case request.Trust.Abort:
		o.Operation.Why, o.Operation.Stages = "going back to the old CAs", stages(cluster.StageDistrust)
		o.Operation.Says = `the members trust only the old CAs: remove the folder "next" from --pki-dir on every master`
	case rotation.UnderWay():
		o.refuse(p.lackOfNewCAs())
		o.refuse(p.unfitToRestart())
		o.refuse(p.stillUsed("the old CA", request.Trust, reissueAdvice))
		o.Operation.Stages = stages(cluster.StageSign, cluster.StageDropCAs)
		o.Operation.Says = "the old CAs are no longer trusted: on every master, " + tidyAdvice
	default:
		o.refuse(p.unfitToRestart())
		o.refuse(p.casProblem())
		o.refuse(p.nextCAsProblem())
		o.Operation.Stages = stages(cluster.StageTrust)
		o.Operation.Says = fmt.Sprintf("the members trust the old CAs and the new: %s; then %s", reissueAdvice, rotateAgain)
	}
	return o
}

// unfitToRestart says why the members cannot all be restarted in turn, or returns "". The stages wait for a member that
// has only just failed a probe, as one may in an election.
func (p *planner) unfitToRestart() string {
	away := func(name cluster.Name) bool {
		return !p.present(name) || p.since(p.Timers.Served.Get(name)) > patience/2
	}
	if slices.ContainsFunc(p.members(), away) {
		return "it needs every member, and lacks " + p.troubles(p.current)
	}
	if p.onStandbyPorts() {
		return `some members are still on the standby ports: run "etcd-pilot wait", and ask again`
	}
	return ""
}

// casProblem says why the agents do not all issue certificates from the same CAs, or returns "".
func (p *planner) casProblem() string {
	for _, r := range p.reports {
		switch {
		case !r.Forwards:
			return fmt.Sprintf("the agent on %s is of the first release: upgrade it", r.Name)
		case r.Schemes.Client != cluster.HTTPS:
			return fmt.Sprintf("the agent on %s has no CAs: start every agent with the same --pki-dir, and without --insecure or --plain-http",
				r.Name)
		case r.CAs == cluster.CAs{}:
			return fmt.Sprintf("%s runs with the certificates that it was adopted with: to have the agent issue them, "+
				"give --pki-dir the CA's key, move the member's certificate away, and restart the agent", r.Name)
		case r.CAs.Own != p.Self.CAs.Own:
			return fmt.Sprintf("%s and %s have different CAs: copy one --pki-dir to every master", p.Self.Name, r.Name)
		}
	}
	return ""
}

// nextCAsProblem says why the masters do not all have the same new CAs, or returns "".
func (p *planner) nextCAsProblem() string {
	lacking := where(p.names(), func(name cluster.Name) bool { return p.report(name).CAs.Next == "" })
	for _, r := range p.reports {
		if r.CAs.NextProblem != "" {
			return fmt.Sprintf("on %s, %s", r.Name, r.CAs.NextProblem)
		}
	}
	switch others := where(p.names(), func(name cluster.Name) bool { return p.report(name).CAs.Next != p.Self.CAs.Next }); {
	case len(lacking) == len(p.reports):
		return `no master has new CAs: make them with "etcd-pilot pki rotate --pki-dir DIR", and copy DIR/next to every master`
	case len(p.untidy()) > 0:
		return fmt.Sprintf("the last rotation is done but for its files: on %s, %s", cluster.List(p.untidy()), tidyAdvice)
	case len(lacking) > 0:
		return fmt.Sprintf(`%s no new CAs: copy the folder "next" into --pki-dir there`, verb(lacking, "has", "have"))
	case len(others) > 0:
		return fmt.Sprintf(`%s and %s have different new CAs: copy one folder "next" to every master`, p.Self.Name, others[0])
	case p.Self.CAs.Next == p.Self.CAs.Own:
		return `the folder "next" holds the CAs that are in use: remove it from --pki-dir on every master`
	}
	return ""
}

// lackOfNewCAs names the masters that cannot follow the rotation under way, or returns "".
func (p *planner) lackOfNewCAs() string {
	lacking := where(p.names(), func(name cluster.Name) bool { return !p.report(name).CAs.Has(p.record.Rotation.To) })
	if len(lacking) == 0 {
		return ""
	}
	return fmt.Sprintf(`%s not have the new CAs: copy the folder "next" from another master into --pki-dir there`,
		verb(lacking, "does", "do"))
}

// untidy returns the masters that still hold the files of a rotation that is done.
func (p *planner) untidy() []cluster.Name {
	rotation := p.record.Rotation
	return where(p.names(), func(name cluster.Name) bool {
		return rotation.Step == cluster.DropOld && p.report(name).CAs.Next == rotation.To
	})
}

func (p *planner) stageTrust() *Step {
	if p.record.Rotation.UnderWay() {
		return p.rotateTo(p.record.Rotation)
	}
	if problem := cmp.Or(p.casProblem(), p.nextCAsProblem()); problem != "" {
		return p.giveUp(cluster.Failed, "%s", problem)
	}
	return p.rotateTo(cluster.Rotation{From: p.Self.CAs.Own, To: p.Self.CAs.Next, Step: cluster.TrustBoth})
}

func (p *planner) stageDistrust() *Step { return p.rotateTo(cluster.Rotation{}) }
func (p *planner) stageDropCAs() *Step  { return p.rotateFurther(cluster.DropOld) }

// stageSign goes on only if every member has restarted to trust the new CAs, since it would otherwise turn its peers away.
func (p *planner) stageSign() *Step {
	if behind := where(p.members(), not(p.runsAsRotated)); p.record.Rotation.Step == cluster.TrustBoth && len(behind) > 0 {
		return cmp.Or(p.roll(p.withFreshCertificates), p.awaitMasters(behind))
	}
	return p.rotateFurther(cluster.SignNew)
}

func (p *planner) rotateFurther(step cluster.RotationStep) *Step {
	want := p.record.Rotation
	if want.Step == "" {
		return p.giveUp(cluster.Failed, "a leader of an earlier release has dropped the rotation from the record: %s", rotateAgain)
	}
	want.Step = step
	return p.rotateTo(want)
}

// rotateTo records a step, and ends the stage once every member runs with the certificates that it calls for.
func (p *planner) rotateTo(want cluster.Rotation) *Step {
	if p.record.Rotation != want {
		return p.swapping(p.working(), func(r *cluster.Record) { r.Rotation, r.Operation.Rolling = want, "" })
	}
	// Nobody restarts before all have the files, so that a member's stand-in takes the same clients as soon as can be.
	if behind := where(p.members(), not(p.follows)); len(behind) > 0 && p.op.Rolling == "" {
		return p.awaitMasters(behind)
	}
	if step := p.roll(p.withFreshCertificates); step != nil {
		return step
	}
	if behind := where(p.members(), not(p.runsAsRotated)); len(behind) > 0 {
		return p.awaitMasters(behind)
	}
	return p.advance(nil)
}

func (p *planner) follows(name cluster.Name) bool {
	return p.present(name) && p.report(name).CAs.Follows == p.record.Rotation
}

func (p *planner) runsAsRotated(name cluster.Name) bool {
	return p.follows(name) && p.healthy(name) && p.instance(name).Stale == ""
}

func (p *planner) withFreshCertificates(assigned cluster.Assignment) cluster.Setup {
	s := assigned.Setup
	if p.asksForRestart(assigned) {
		s.Restarts++
	}
	return s
}

// awaitMasters waits for agents to read their CAs, and then makes way for repairs.
func (p *planner) awaitMasters(behind []cluster.Name) *Step {
	switch {
	case p.troubles(p.current) != "":
		return p.awaitHealth()
	case p.stuck() > 2*patience:
		return p.giveUp(cluster.Failed, `%s not taken up the CAs: correct what "etcd-pilot status" warns of, and %s`,
			verb(behind, "has", "have"), rotateAgain)
	}
	return p.working()
}

// awaitRotation says what the operator has to do for a rotation to go on.
func (p *planner) awaitRotation() *Step {
	if !p.record.Rotation.UnderWay() || p.phase() != cluster.Ready {
		return nil
	}
	waiting := func(format string, args ...any) *Step {
		return say(cluster.CodeRotationWaiting, cluster.Blocked, "%s; rotating the CAs: %s", p.summary(), fmt.Sprintf(format, args...))
	}
	failing := where(p.members(), func(name cluster.Name) bool { return p.report(name).Problems.Has(cluster.CodeCertificatesFailed) })
	switch behind, users := where(p.members(), not(p.runsAsRotated)), p.oldClients(cluster.DefaultUnusedFor); {
	case p.lackOfNewCAs() != "":
		return waiting("%s", p.lackOfNewCAs())
	case len(failing) > 0:
		return waiting("%s cannot use the CAs: correct what the warning says", cluster.List(failing))
	case len(behind) > 0:
		return say(cluster.CodeOperationWaiting, cluster.Working, "rotating the CAs: waiting for %s to take them up", cluster.List(behind))
	case len(users) > 0:
		return waiting("%s; then %s. The old CA may still be needed by %s", reissueAdvice, rotateAgain, p.describeClients(users, false))
	}
	return waiting("%s, unless that is done; then %s", reissueAdvice, rotateAgain)
}

// CAFilesWarning says what the operator has to do about this master's folder "next" while no rotation is under way, or returns "".
func CAFilesWarning(v *cluster.View) string {
	cas, r := v.Self.CAs, v.Local.Record
	switch {
	case r == nil || r.Operation != nil || r.Rotation.UnderWay():
	case cas.NextProblem != "":
		return "its new CAs cannot be used: " + cas.NextProblem
	case cas.Next == "":
	case cas.Next == r.Rotation.To:
		return "the old CAs are no longer trusted, and their files are still there: " + tidyAdvice
	default:
		return `it has new CAs in the folder "next": once every master has them, run "etcd-pilot pki rotate"`
	}
	return ""
}
