package adopt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// This file keeps etcd-manager's state file up to date, so that etcd-manager can take a member back at any time.

// ManagerState is what that file says. The zero value stands for an empty file, which etcd-manager leaves when it has
// put the member's data aside.
type ManagerState struct {
	// Dir is what etcd-manager calls the token, and uses as the name of the data directory.
	Dir     cluster.Dir
	Version cluster.Version
	// cluster is the encoded list of members.
	cluster []byte
}

// ReadManagerState reads etcd-manager's state file. It returns nil if there is none.
func ReadManagerState(agentDir string) (*ManagerState, error) {
	raw, err := disk.ReadSmall(managerState(agentDir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil || len(raw) == 0:
		return &ManagerState{}, err
	}
	dir, version, err := parseManagerState(raw)
	if err != nil {
		return nil, fmt.Errorf("%s, etcd-manager's file, %w", managerState(agentDir), err)
	}
	return &ManagerState{Dir: dir, Version: version, cluster: fields(raw)[clusterField]}, nil
}

// ManagerStateOf returns the state file that would make etcd-manager run the member as the record says, or nil if the
// member must not run without an agent now. isAgents is false until the record has put the member under an agent.
func ManagerStateOf(local cluster.Local) (state *ManagerState, isAgents bool) {
	r := local.Record
	if !r.Formed() {
		return nil, false
	}
	switch own := r.Current.Assignment(local.Name); {
	case own == nil:
		return nil, len(r.Current.Unmanaged()) == 0
	case own.Unmanaged:
		return nil, false
	case r.Attempt() != nil || local.FrozenIn != 0 || own.Standby || own.Stopped || own.Diverged || own.State != cluster.Voter:
		return nil, true
	default:
		return &ManagerState{Dir: r.Current.Dir(*own), Version: own.Version, cluster: encodeMembers(r)}, true
	}
}

// Agrees reports whether two states are of the same data. etcd-manager may have changed the patch version.
func (s *ManagerState) Agrees(other *ManagerState) bool {
	return other != nil && s.Dir == other.Dir && s.Version.SameMinor(other.Version)
}

// WithdrawManagerState moves the state file aside, unless it already has the directory and version of next.
func WithdrawManagerState(agentDir string, next *ManagerState) error {
	now, err := ReadManagerState(agentDir)
	if err == nil && (now == nil || now.Agrees(next) && now.Version == next.Version) {
		return nil
	}
	return shutOutManager(agentDir)
}

// NewClusterFile in its data directory makes an etcd-manager with a static configuration create a cluster, whatever is there.
const NewClusterFile = "please-create-new-cluster"

// OfferManagerState writes the file if there is none. A nil state is not written.
func OfferManagerState(agentDir string, state *ManagerState) error {
	if state == nil {
		return nil
	}
	if err := os.Remove(filepath.Join(agentDir, NewClusterFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := os.Lstat(managerState(agentDir)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.WriteFile(managerState(agentDir), state.encode())
}

// UseTokenAsDir prepares a member that joined under agents, and was handed back, for a new adoption. That needs
// its directory to have the same name as the other members'. It can be repeated.
func (s *ManagerState) UseTokenAsDir(agentDir string) error {
	renamed := *s
	renamed.Dir = cluster.Dir(s.Dir.Token())
	if renamed.Dir == s.Dir {
		return nil
	}
	data := filepath.Join(agentDir, "data")
	err := disk.Rename(filepath.Join(data, string(s.Dir)), filepath.Join(data, string(renamed.Dir)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.WriteFile(managerState(agentDir), renamed.encode())
}

// Forget removes what the agent has learned of an adopted member.
func Forget(agentDir string) error { return os.RemoveAll(memberFile(agentDir)) }

// encode puts the token after the members, since of two values for one field, protobuf takes the last.
func (s *ManagerState) encode() []byte {
	inner := appendField(slices.Clone(s.cluster), tokenField, []byte(s.Dir))
	return appendField(appendField(nil, clusterField, inner), versionField, []byte(s.Version.String()))
}

func encodeMembers(r *cluster.Record) (members []byte) {
	const memberField, nameField, peerURLField, clientURLField, quarantineURLField, tlsField = 7, 1, 2, 3, 4, 5
	for _, assigned := range r.Current.Assignments {
		n := r.Nodes[assigned.Name]
		m := appendField(nil, nameField, []byte(assigned.Name))
		m = appendField(m, peerURLField, []byte(n.URL(r.Schemes.Peer, n.Real.Peer)))
		m = appendField(m, clientURLField, []byte(n.URL(r.Schemes.Client, n.Real.Client)))
		m = appendField(m, quarantineURLField, []byte(n.URL(r.Schemes.Client, n.Standby.Client)))
		if r.Schemes.Peer == cluster.HTTPS {
			m = protowire.AppendVarint(protowire.AppendTag(m, tlsField, protowire.VarintType), 1)
		}
		members = appendField(members, memberField, m)
	}
	return members
}

func appendField(b []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
}
