package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// traceCertificates is for adopting a member that uses TLS, but whose certificate files are unknown. It learns the old
// names and key type from the certificates beside the CA and from the running members, and refuses a CA that the existing
// clients cannot trust.
func (a *agent) traceCertificates(ctx context.Context, keeperErr error) error {
	m, self := a.adopted, a.self
	if errors.Is(keeperErr, fs.ErrNotExist) || a.config.Insecure || a.config.PlainHTTP {
		return fmt.Errorf("%s uses TLS, and a new CA would shut its clients out: "+
			"give --pki-dir a directory with the CA that etcd has trusted, as %s. "+
			"Without that CA's key, start the agent once while etcd runs, and it keeps the member's own certificates", self.Name, pki.Layouts)
	} else if keeperErr != nil {
		return keeperErr
	}
	dir := a.config.PKIDir
	if m.Manager {
		dir = m.ManagerCertificates(a.state.dir)
	}
	old := a.keeper.ServerCertsIn(dir, append([]string{self.Address.String(), string(self.Name)},
		slices.DeleteFunc(slices.Clone(m.Hosts), isLocalName)...)...)
	for _, node := range m.Nodes {
		var g pki.Greeting
		var clientErr, peerErr error
		if m.Schemes.Client == cluster.HTTPS {
			g, clientErr = a.keeper.GreetClientPort(ctx, node.At(node.Real.Client))
		}
		if m.Schemes.Peer == cluster.HTTPS {
			_, peerErr = a.keeper.GreetPeerPort(ctx, node.At(node.Real.Peer))
		}
		if pki.IsTLSProblem(problem(errors.Join(clientErr, peerErr))) {
			return fmt.Errorf("%s and this agent do not trust each other (%s): give --pki-dir the cluster's own CAs, as %s",
				node.Name, problem(cmp.Or(clientErr, peerErr)), pki.Layouts)
		}
		if clientErr == nil && g.Cert != nil {
			old, m.AnyClient = append(old, g.Cert), m.AnyClient || !g.AsksForCert
		}
	}
	for _, cert := range old {
		m.MayHaveServed(pki.Names(cert)...)
		m.RSA = m.RSA || pki.IsRSA(cert)
	}
	if m.Manager && len(old) > 0 { // it listened everywhere, so its certificate says where clients could dial it
		m.Unseen = false
	}
	a.inherited = m.Inherited
	if len(old) > 0 || m.Manager {
		return nil
	}
	// etcd makes this directory when it first starts, and then leaves it as it is.
	member, err := os.Stat(filepath.Join(m.DataDir, "member"))
	path, made, caErr := a.keeper.ClientsCA()
	err = cmp.Or(err, caErr)
	if err != nil || !made.After(member.ModTime()) {
		return err
	}
	return fmt.Errorf("the CA in %s is newer than the member in %s, so it may shut the old clients out: "+
		"give --pki-dir a directory with only the CA that etcd has trusted, as %s. "+
		"If this is that CA, copy the member's server certificate beside it", path, m.DataDir, pki.Layouts)
}

func isLocalName(host string) bool {
	return host == "localhost" || host == "127.0.0.1" || host == "::1"
}
