// Package adopt takes over an etcd member that something else has run: either an unmanaged member, found by its data
// or its static pod, or one of etcd-manager's. Finding a member changes nothing about it. Taking it over can be
// interrupted at any point, and resumes from a file that is saved first.
package adopt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// Member is the content of pilot-adopted.json: everything that an agent has learned about the member that it took
// over.
type Member struct {
	Format int `json:"format"`
	cluster.Adopted
	// Self holds its name, ports, and host or address, as etcd's member list has them.
	Self cluster.Node `json:"self"`

	// DataDir and Manifest are where it was found. Manager means that etcd-manager ran it; its data then stays in place.
	DataDir  string `json:"dataDir"`
	Manifest string `json:"manifest,omitempty"`
	Manager  bool   `json:"manager,omitempty"`
	// Taken is true once the agent owns the data, and no etcd can start in the old directory.
	Taken bool `json:"taken,omitempty"`
	// Settled is true once every master was adopted. From then on only the record says what runs.
	Settled bool `json:"settled,omitempty"`
	// Issued is true once the agent has issued the member's certificates. From then on the old files are ignored.
	Issued bool `json:"issued,omitempty"`

	// DataVersion is the cluster version that is stored in its data.
	DataVersion cluster.Version `json:"-"`
	hasV2Keys   bool
	// Hidden says why the flags of a member that was found running could not be used.
	Hidden error `json:"-"`
	id     cluster.MemberID
	// flags holds all the flags that it ran with, and is nil if they are not known. advertised holds its client URLs in
	// the member list.
	flags      map[string]string
	advertised []string
}

func memberFile(agentDir string) string { return filepath.Join(agentDir, "pilot-adopted.json") }

// Load returns the member that the agent in agentDir has adopted or begun to adopt, or nil if there is none.
func Load(agentDir string) (*Member, error) {
	raw, err := os.ReadFile(memberFile(agentDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	m, err := control.Decode[Member](raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", memberFile(agentDir), err)
	}
	m.Ports = m.Self.Real // Earlier releases saved the ports only in Self.
	return m, nil
}

// Save writes m to the agent's data directory.
func (m *Member) Save(agentDir string) error {
	raw, _ := json.MarshalIndent(m, "", " ")
	return disk.WriteFile(memberFile(agentDir), raw)
}

// Settle saves a copy of m with Settled set. It does not change m.
func (m Member) Settle(agentDir string) error {
	m.Settled = true
	return m.Save(agentDir)
}

// UseVersion sets the etcd version that runs the member, and refuses one that does not fit its data. source begins
// the error's phrase about where the version came from, such as "the spec names".
func (m *Member) UseVersion(v cluster.Version, source string) error {
	switch data := m.DataVersion; {
	case !v.Supported():
		return fmt.Errorf("%s etcd %s, and only %s can be adopted", source, v, cluster.SupportedVersions)
	case m.Manager && data.Compare(v) < 0:
		// etcd-manager's state says what ran. The data's version follows only once every member has run that.
	case !data.IsZero() && !v.SameMinor(data):
		return fmt.Errorf("the data in %s is of etcd %d.%d, and %s %s: "+
			"adopt it at the version that runs today, and change the version afterwards",
			m.DataDir, data.Major, data.Minor, source, v)
	}
	m.Setup.Version = v
	// Guess from the data whether the v2 API is on only where nothing else tells. A manifest has the flag, and
	// etcd-manager always has it off.
	if m.hasV2Keys && m.Manifest == "" && !m.Manager && v.AtLeast(3, 2) && v.HasV2() {
		m.Setup.V2 = cluster.V2Serve
	}
	return nil
}

// Watch returns an error if the member's retired static pod has come back.
func (m *Member) Watch() error {
	if _, err := kube.ReadEtcd(m.Manifest); m.Manifest != "" && err == nil {
		return fmt.Errorf("%s is back, and cannot start: remove it, and stop what writes it; "+
			"for kops' protokube, that is --manage-etcd=false", m.Manifest)
	}
	return nil
}
