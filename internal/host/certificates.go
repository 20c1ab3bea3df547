package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// setUpTLS chooses between the certificates that the member came with and the agent's own.
func (a *agent) setUpTLS(ctx context.Context) (gossipKeys [][]byte, err error) {
	m := a.adopted
	if err := a.rereadBorrowed(); err != nil {
		return nil, err
	}
	keeperErr := a.makeKeeper()
	if a.fresh && m.TLS == nil && m.UsesTLS() {
		if err := a.traceCertificates(ctx, keeperErr); err != nil {
			return nil, err
		}
		keeperErr = a.makeKeeper()
	}
	if err := a.chooseCertificates(keeperErr); err != nil {
		return nil, err
	}
	r := cmp.Or(a.saved.Record, &cluster.Record{})
	if a.certs == nil && (r.Schemes.Client == cluster.HTTPS || r.Schemes.Peer == cluster.HTTPS || r.TLS != "") {
		return nil, fmt.Errorf("the cluster in %s uses TLS: give --pki-dir in place of --insecure, and no --plain-http", a.state.dir)
	} else if a.certs != nil {
		a.secure, a.self.Schemes = a.certs.ClientTLS(), cluster.Schemes{Client: cluster.HTTPS, Peer: cluster.HTTPS}
		a.known = append(a.known, a.renewCertificates(a.saved.Record))
	}
	switch state := a.certificates.Load(); {
	case a.config.Insecure:
		return nil, nil
	case state != nil && len(state.GossipKeys) > 0:
		return state.GossipKeys, nil
	}
	return pki.GossipKeys(a.config.PKIDir)
}

// rotationIn returns the rotation in a record, which may be nil.
func rotationIn(r *cluster.Record) cluster.Rotation { return cmp.Or(r, &cluster.Record{}).Rotation }

func (a *agent) renewCertificates(r *cluster.Record) (renewed node.CertificatesRenewed) {
	if a.keeper != nil {
		a.keeper.Follow(fellows(r), rotationIn(r))
	}
	state, err := a.certs.Refresh(time.Now())
	if err == nil && a.gossip != nil && len(state.GossipKeys) > 0 && a.changesGossipKeys(state.CAs) {
		err = a.gossip.SetKeys(state.GossipKeys)
	}
	renewed.CAs, renewed.Problem = state.CAs, problem(err)
	if rotationIn(r).UnderWay() {
		renewed.OldClients = oldClients(a.supervisor.Clients(), func(c forward.Client) (string, bool) {
			name, old := state.NameOfOld(c.Certificates)
			return name, old && !c.Plain
		})
	} else if r != nil && r.TLS.UnderWay() {
		renewed.OldClients = oldClients(a.supervisor.Clients(), func(c forward.Client) (string, bool) { return "", c.Plain })
	}
	if err != nil {
		return renewed
	}
	a.certificates.Store(&state)
	renewed.Certificates = node.Certificates{Leaf: state.Leaf, Trust: state.Trust}
	renewed.LeafExpiry, renewed.CAExpiry = state.LeafExpiry, state.CAExpiry
	renewed.Borrowed, renewed.NotForLocalhost = a.keeper == nil, state.NotForLocalhost
	return renewed
}

// changesGossipKeys reports whether a CA rotation has moved on a step. A key that is replaced by hand takes effect only at
// the agent's next start, so that the operator chooses the order of the masters.
func (a *agent) changesGossipKeys(now cluster.CAs) bool {
	before := cmp.Or(a.certificates.Load(), &pki.State{}).CAs
	return now.Follows != before.Follows || now.Next != before.Next
}

// rereadBorrowed reads the certificates that the adopted member came with, and saves what they say, in case the files are
// deleted.
func (a *agent) rereadBorrowed() error {
	m := a.adopted
	if m == nil || m.TLS == nil || m.Issued {
		return nil
	}
	before := m.Inherited
	err := pki.Inherit(&m.Inherited)
	if err != nil && a.fresh {
		return fmt.Errorf("the member's certificates cannot be read: %w", err)
	}
	a.inherited = m.MovedTo(a.self.Address)
	if !a.fresh && !reflect.DeepEqual(before, m.Inherited) {
		_ = m.Save(a.state.dir) // on a full disk etcd may still run, and the next start tries again
	}
	return nil
}

// makeKeeper leaves a.keeper nil without TLS, or without a CA that can sign.
func (a *agent) makeKeeper() (err error) {
	if a.config.Insecure || a.config.PlainHTTP {
		return nil
	}
	self, in := a.self, a.inherited
	first := func(flag string) []string { // of the values that etcd allows, one will do
		values := etcd.List(etcd.Value(a.flags, flag))
		return values[:min(1, len(values))]
	}
	id := pki.Identity{
		Name: string(self.Name), Address: self.Address, RSA: in.RSA, Fellows: fellows(a.saved.Record), Rotation: rotationIn(a.saved.Record),
		Hosts:    slices.Concat([]string{self.Host}, in.Hosts, a.config.CertNames, first("peer-cert-allowed-hostname")),
		PeerName: strings.Join(first("peer-cert-allowed-cn"), ""), AgentHosts: first("client-cert-allowed-hostname"),
	}
	given, _ := a.config.listenURLs() // Config.Check has validated them
	apart, _ := etcd.HTTPEndpoints(a.flags)
	for _, e := range slices.Concat(given, in.Listen, apart) {
		if !e.At.Addr().IsUnspecified() {
			id.Hosts = append(id.Hosts, e.At.Addr().String())
		}
	}
	// Up to TLS 1.2, a suite names the kind of key that it works with.
	if suites := etcd.Value(a.flags, "cipher-suites"); strings.Contains(suites, "_RSA_") != strings.Contains(suites, "_ECDSA_") {
		id.RSA = strings.Contains(suites, "_RSA_")
	}
	a.keeper, err = pki.NewKeeper(a.config.PKIDir, a.state.pki(), id, a.config.CertLifetime)
	return err
}

// fellows returns the addresses and names of the members in a record, which may be nil.
func fellows(r *cluster.Record) (hosts []string) {
	if r == nil {
		return nil
	}
	for _, member := range r.Nodes {
		if member.Address.IsValid() {
			hosts = append(hosts, member.Address.String(), member.Host)
		}
	}
	return hosts
}

// chooseCertificates sets a.certs to the agent's own certificates or to those that the member came with. In the second
// case it sets a.keeper to nil.
func (a *agent) chooseCertificates(keeperErr error) error {
	m, in := a.adopted, a.inherited
	if a.keeper != nil {
		a.certs = a.keeper
	}
	if in.TLS == nil || m != nil && m.Issued {
		return keeperErr
	}
	cannotIssue := cmp.Or(keeperErr, errors.New("--insecure gives it no CA"))
	if a.keeper != nil {
		cannotIssue = a.keeper.CanReplace(in.Trust)
	}
	// A master that has adopted nothing prefers to issue its own certificates. It uses the inherited files only if they
	// were this master's or its own cannot replace them, and never once the CAs have changed or a rotation has begun.
	if m == nil && a.keeper != nil && (!a.own && cannotIssue == nil || !pki.SameCAs(in) || rotationIn(a.found).Step != "") {
		return nil
	}
	borrowed, err := pki.Borrow(*in.TLS, a.keeper)
	switch {
	case err == nil:
		a.certs, a.keeper = borrowed, nil
		return nil
	case m == nil && a.keeper != nil:
		return nil
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case cannotIssue != nil:
		return fmt.Errorf("%w; put that file there, since the agent cannot issue certificates in its place: %w", err, cannotIssue)
	case in.Trust.Issuer == "" && !a.keeper.TrustedBy(*in.TLS): // an earlier release adopted it, and noted no CAs
		return err
	}
	a.log.Info("the adopted certificates are gone, so from now on the agent issues this member's")
	m.Issued = true
	_ = m.Save(a.state.dir) // failing that, the next start finds the same
	return nil
}

// tlsFiles returns the files for etcd's flags. An adopted member that did not check client certificates does not begin to
// when the agent issues its certificates.
func (a *agent) tlsFiles() (files pki.Files) {
	if a.certs == nil {
		return files
	}
	files, in := a.certs.Files(), a.inherited
	if a.keeper != nil && in.AnyClient {
		files.ClientCA = ""
	}
	if a.keeper != nil && in.TLS != nil {
		files.ClientsUnchecked = in.TLS.ServerCert != "" && in.TLS.ClientsUnchecked
	}
	return files
}
