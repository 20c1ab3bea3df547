package adopt

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

func managerState(agentDir string) string { return filepath.Join(agentDir, "state") }

// readManagerState reads etcd-manager's state file. A missing or empty file means "no cluster", and leaves m
// unchanged.
func (m *Member) readManagerState(agentDir string) (cluster.Version, error) {
	state, err := ReadManagerState(agentDir)
	if err != nil || state == nil || state.Dir == "" {
		return cluster.Version{}, err
	}
	m.Manager, m.Token, m.DataDir = true, cluster.Token(state.Dir), filepath.Join(agentDir, "data", string(state.Dir))
	return state.Version, nil
}

// managerToken also matches the directory of a member that joined under agents.
var managerToken = regexp.MustCompile(`^[A-Za-z0-9_-]{1,100}(\.[0-9]{1,18})?$`)

// The numbers of the state's fields. The token is a field of the cluster.
const clusterField, versionField, quarantinedField, tokenField = 2, 3, 4, 5

func parseManagerState(raw []byte) (cluster.Dir, cluster.Version, error) {
	state := fields(raw)
	token := fields(state[clusterField])[tokenField]
	version, err := cluster.ParseVersion(string(state[versionField]))
	switch quarantined := state[quarantinedField]; {
	case err != nil || !managerToken.Match(token):
		return "", version, errors.New("cannot be read: if it is not etcd-manager's, move it away")
	case len(quarantined) > 0 && quarantined[0] != 0:
		return "", version, errors.New("says that the member is quarantined, in the middle of a restore or an upgrade: " +
			"let etcd-manager finish that first")
	}
	return cluster.Dir(token), version, nil
}

// fields splits a protobuf message into its fields. It returns nil if b is not a valid message.
func fields(b []byte) map[protowire.Number][]byte {
	all := map[protowire.Number][]byte{}
	for len(b) > 0 {
		number, kind, size := protowire.ConsumeField(b)
		if size < 0 {
			return nil
		}
		_, _, tag := protowire.ConsumeTag(b)
		all[number] = b[tag:size]
		if kind == protowire.BytesType {
			all[number], _ = protowire.ConsumeBytes(b[tag:])
		}
		b = b[size:]
	}
	return all
}

// ManagerCAs are the CAs that etcd-manager gave the member to trust.
func (m *Member) ManagerCAs(agentDir string) (files pki.Files) {
	for side, path := range map[string]*string{"peers": &files.PeerCA, "clients": &files.ClientCA} {
		ca := filepath.Join(agentDir, "pki", string(m.Token), side, "ca.crt")
		if _, err := os.Stat(ca); m.Manager && err == nil {
			*path = ca
		}
	}
	return files
}

// ManagerCertificates is the directory in which etcd-manager kept the certificate for the client port.
func (m *Member) ManagerCertificates(agentDir string) string {
	return filepath.Join(agentDir, "pki", string(m.Token), "clients")
}

// ManagerSuffix returns the DNS suffix of the members' names if etcd-manager published them. The agent has to publish
// them from now on.
func (m *Member) ManagerSuffix() string {
	if suffix, named := strings.CutPrefix(m.Self.Host, strings.ToLower(string(m.Self.Name))+"."); named && m.Manager {
		return suffix
	}
	return ""
}

// managerPorts has the port of etcd-manager's own gRPC, by the client port that kops gives each cluster.
var managerPorts = map[uint16]uint16{4001: 3996, 4002: 3997, 4003: 3991, 4004: 4006}

// ManagerHolds reports whether this member's etcd-manager listens on a port, which is then free once that is stopped.
func (m *Member) ManagerHolds(port uint16) bool {
	return m.Manager && port == cmp.Or(managerPorts[m.Self.Real.Client], managerPorts[4001])
}

// ShutOutManager renames etcd-manager's state file. Call it once the file is out of date: an etcd-manager that came
// back would use it to start the wrong version, or a generation that has ended.
func (m *Member) ShutOutManager(agentDir string) error { return shutOutManager(agentDir) }

func shutOutManager(agentDir string) error {
	if err := disk.Rename(managerState(agentDir), managerState(agentDir)+".before-etcd-pilot"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
