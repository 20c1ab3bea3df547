package cluster

import (
	"net/netip"
	"slices"
	"time"
)

// CASet is a fingerprint of the public keys of the CAs in one directory.
type CASet string

// RotationStep says how far a change of the CAs has come.
type RotationStep string

// The steps, in order. Between the first two, the operator gives the clients new certificates.
const (
	// TrustBoth trusts the old CAs and the new, and signs with the old.
	TrustBoth RotationStep = "trust"
	// SignNew trusts both, and signs with the new.
	SignNew RotationStep = "sign"
	// DropOld trusts only the new.
	DropOld RotationStep = "drop"
)

// Rotation is the latest change of the CAs. It stays on record once it is done, so that the old CAs cannot come back.
type Rotation struct {
	From CASet        `json:"from"`
	To   CASet        `json:"to"`
	Step RotationStep `json:"step"`
}

// UnderWay reports whether the members are to trust two sets of CAs.
func (r Rotation) UnderWay() bool { return r.Step == TrustBoth || r.Step == SignNew }

// CAs describes a master's --pki-dir. It holds no key, and is zero unless the agent issues its member's certificates.
type CAs struct {
	// Own are those in the directory itself, and Next those in its folder "next". Either is empty if it cannot be read.
	Own  CASet `json:"own,omitempty"`
	Next CASet `json:"next,omitempty"`
	// NextProblem says why a folder that is there cannot be read.
	NextProblem string `json:"nextProblem,omitempty"`
	// Follows is the rotation that the member's certificate files and the agent's gossip keys match.
	Follows Rotation `json:"follows,omitzero"`
}

// Has reports whether the master holds a set of CAs, in either place.
func (c CAs) Has(set CASet) bool { return c.Own == set || c.Next == set }

// Client is a client of etcd, as a master's client port has seen it.
type Client struct {
	Address netip.Addr `json:"address"`
	// Name is the common name in its certificate, if one was seen.
	Name string `json:"name,omitempty"`
	// Idle is how long ago its last connection ended, and zero while it has one.
	Idle time.Duration `json:"idle,omitempty"`
}

// OldClients are the clients that the next step of a change would shut out. A master reports them while one waits for its clients.
type OldClients struct {
	// Watched is how far back the list goes.
	Watched time.Duration `json:"watched"`
	// Latest has the most recent first.
	Latest []Client `json:"latest,omitempty"`
}

// DefaultUnusedFor is how long clients must have done without something before it is taken away.
const DefaultUnusedFor = 10 * time.Minute

// TrustOptions are the flags of a request that may shut clients out.
type TrustOptions struct {
	// UnusedFor takes the place of [DefaultUnusedFor], unless it is zero.
	UnusedFor time.Duration `json:"unusedFor,omitempty"`
	// Force is the operator's word that no client which matters is left.
	Force bool `json:"force,omitempty"`
	// Abort goes back to the old CAs.
	Abort bool `json:"abort,omitempty"`
}

// TLSStep says how far a cluster, or one member, has come on the way from plain HTTP to TLS.
type TLSStep string

// The steps, in order. Between the last two, the operator moves the clients.
const (
	// DialsTLS gives a member what it needs to dial peers that listen with TLS.
	DialsTLS TLSStep = "dial"
	// PeersTLS has it listen for its peers with TLS.
	PeersTLS TLSStep = "peers"
	// ServesBoth has it also speak TLS wherever its clients use plain HTTP.
	ServesBoth TLSStep = "both"
	// OnlyTLS turns each of those URLs into one with https. It stays on record, and is never part of a member's setup.
	OnlyTLS TLSStep = "only"
)

var tlsSteps = []TLSStep{"", DialsTLS, PeersTLS, ServesBoth, OnlyTLS}

// Reached reports whether s is a step, or comes after it.
func (s TLSStep) Reached(step TLSStep) bool {
	return slices.Index(tlsSteps, s) >= slices.Index(tlsSteps, step)
}

// UnderWay reports whether s is neither the start nor the end.
func (s TLSStep) UnderWay() bool { return s != "" && s != OnlyTLS }

// ForMember returns what a member's setup says at a cluster's step.
func (s TLSStep) ForMember() TLSStep {
	if s == OnlyTLS {
		return "" // the cluster's schemes say it all
	}
	return s
}

// PeerScheme returns the scheme of a member's peer URL.
func (s Schemes) PeerScheme(member Setup) Scheme {
	if member.TLS.Reached(PeersTLS) {
		return HTTPS
	}
	return s.Peer
}
