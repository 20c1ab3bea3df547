package plan

import (
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file takes a cluster from plain HTTP to TLS. Each stage restarts one member at a time, and at each the members
// that have restarted work with those that have not. As with a rotation, the operator moves the clients between two operations.

const (
	enableAgain = `run "etcd-pilot tls enable" again`
	moveAdvice  = `give each client a certificate with "etcd-pilot pki client", change its URLs from http to https, and restart it`
)

var bothHTTPS = cluster.Schemes{Client: cluster.HTTPS, Peer: cluster.HTTPS}

func (p *planner) proposeTLS(request cluster.Request) (o proposal) {
	o.Operation = cluster.Operation{Kind: cluster.EnableTLS, Why: "enabling TLS"}
	step := p.record.TLS
	switch {
	case p.current == nil:
		o.refuse(notFormed)
	case p.record.Rotation.UnderWay():
		o.refuse(`the CAs are being rotated: finish that with "etcd-pilot pki rotate" first`)
	case p.denied():
		o.refuse("etcd's own authentication shuts the agents out, so they cannot change the peer URLs: turn it off until TLS is on")
	}
	if len(o.Blockers) > 0 {
		return o
	}
	o.refuse(p.unfitToRestart())
	o.refuse(p.casProblem())
	switch {
	case step == cluster.OnlyTLS || step == cluster.ServesBoth && len(p.behindTLS()) == 0:
		if step == cluster.ServesBoth {
			o.refuse(p.stillUsed("plain HTTP", request.Trust, moveAdvice))
		}
		o.Operation.Stages, o.Operation.Says = stages(cluster.StageOnlyTLS), "the members serve only TLS, to peers and to clients"
	default:
		o.refuse(p.outdatedPorts())
		if p.record.Schemes.Peer == cluster.HTTP {
			o.Operation.Stages = stages(cluster.StageDialTLS, cluster.StagePeersTLS)
		}
		o.Operation.Stages = append(o.Operation.Stages, cluster.Stage{Kind: cluster.StageServeBoth})
		o.Operation.Says = fmt.Sprintf("peers use TLS, and clients may use either on the same ports: %s; then %s", moveAdvice, enableAgain)
	}
	return o
}

// UsesOnlyTLS reports whether "tls enable" has nothing to do.
func UsesOnlyTLS(v *cluster.View) bool {
	p := newPlanner(v)
	return p.current != nil && p.record.Schemes == bothHTTPS && !p.enablingTLS()
}

// enablingTLS is true from the first step until every member has been given its last.
func (p *planner) enablingTLS() bool { return p.record.TLS.UnderWay() || len(p.behindTLS()) > 0 }

// behindTLS returns the members that have not been told to restart for the step on record.
func (p *planner) behindTLS() []cluster.Name {
	return p.current.Names(func(a cluster.Assignment) bool { return a.TLS != p.record.TLS.ForMember() })
}

// outdatedPorts names the masters whose client port cannot tell TLS from plain HTTP, or returns "".
func (p *planner) outdatedPorts() string {
	outdated := where(p.members(), func(name cluster.Name) bool { return !p.report(name).ServesBoth })
	if len(outdated) == 0 {
		return ""
	}
	return fmt.Sprintf("the client port of %s is held by an earlier release: restart the agent there, since a reload is not enough",
		cluster.List(outdated))
}

// tlsStage returns the rule of the stage that takes every member to a step.
func tlsStage(step cluster.TLSStep) rule {
	return func(p *planner) *Step {
		if !p.record.TLS.Reached(step) {
			return p.takeTLSStep(step)
		}
		if p.record.TLS != step { // it is being done again, after an interruption in a later stage
			return p.advance(nil)
		}
		rolling := p.roll(func(assigned cluster.Assignment) cluster.Setup {
			assigned.TLS = step.ForMember()
			return assigned.Setup
		})
		switch {
		case rolling != nil:
			return rolling
		case p.troubles(p.current) != "":
			return p.awaitHealth()
		}
		return p.advance(nil)
	}
}

// takeTLSStep changes a scheme only when every member speaks the new one already.
func (p *planner) takeTLSStep(step cluster.TLSStep) *Step {
	if len(p.behindTLS()) > 0 || p.record.TLS == "" && step != cluster.DialsTLS && p.record.Schemes.Peer == cluster.HTTP {
		return p.giveUp(cluster.Failed, "the record does not show the step before as done: %s", enableAgain)
	}
	if p.troubles(p.current) != "" {
		return p.awaitHealth()
	}
	return p.swapping(p.working(), func(r *cluster.Record) {
		r.TLS = step
		if step.Reached(cluster.ServesBoth) {
			r.Schemes.Peer = cluster.HTTPS
		}
		if step == cluster.OnlyTLS {
			r.Schemes.Client = cluster.HTTPS
		}
	})
}

// awaitTLS says what the operator has to do for the change to go on.
func (p *planner) awaitTLS() *Step {
	if p.current == nil || !p.enablingTLS() || p.phase() != cluster.Ready {
		return nil
	}
	waiting := func(format string, args ...any) *Step {
		return say(cluster.CodeTLSWaiting, cluster.Blocked, "%s; enabling TLS: %s", p.summary(), fmt.Sprintf(format, args...))
	}
	switch users := p.oldClients(cluster.DefaultUnusedFor); {
	case p.record.TLS != cluster.ServesBoth || len(p.behindTLS()) > 0:
		return waiting("it was interrupted: %s", enableAgain)
	case len(users) > 0:
		return waiting("%s; then %s. Plain HTTP was lately used by %s", moveAdvice, enableAgain, p.describeClients(users, false))
	}
	return waiting("%s, unless that is done; then %s", moveAdvice, enableAgain)
}
