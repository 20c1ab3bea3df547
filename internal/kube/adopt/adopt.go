// Package adopt takes over an etcd member that something else has run: an unmanaged one, by its
// data or its static pod, or etcd-manager's. Finding one changes nothing; taking it can be
// interrupted anywhere, and is finished from the file that is saved first.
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

// Member is pilot-adopted.json: all that an agent has learned of the member that it took over.
type Member struct {
	Format int `json:"format"`
	cluster.Adopted
	// Self has the name, the ports and the host or address that the member list knows it by.
	Self cluster.Node `json:"self"`

	// DataDir and Manifest are where it was found. With Manager it stays where etcd-manager had it.
	DataDir  string `json:"dataDir"`
	Manifest string `json:"manifest,omitempty"`
	Manager  bool   `json:"manager,omitempty"`
	// Taken is true once the data is the agent's, and the old place is shut.
	Taken bool `json:"taken,omitempty"`
	// Settled is true once every master was adopted. From then on only the record says what runs.
	Settled bool `json:"settled,omitempty"`
	// Issued is true once the agent has issued the certificates. From then on the old files count for nothing.
	Issued bool `json:"issued,omitempty"`

	// DataVersion is the cluster's version by its data.
	DataVersion cluster.Version `json:"-"`
	hasV2Keys   bool
	// Hidden says why the flags of a member that was found running could not be used.
	Hidden error `json:"-"`
	id     cluster.MemberID
	// flags are all that it was run with, and nil if they are not known. Advertised is what the member list has for its clients.
	flags      map[string]string
	advertised []string
}

func file(home string) string { return filepath.Join(home, "pilot-adopted.json") }

// Load returns the member that the agent with a data directory has adopted or begun to, or nil.
func Load(home string) (*Member, error) {
	raw, err := os.ReadFile(file(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	m, err := control.Decode[Member](raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file(home), err)
	}
	m.Ports = m.Self.Real // which earlier releases saved only there
	return m, nil
}

// Save writes m to the agent's data directory.
func (m *Member) Save(home string) error {
	raw, _ := json.MarshalIndent(m, "", " ")
	return disk.WriteFile(file(home), raw)
}

// Settle notes that on disk, and leaves m as it is.
func (m Member) Settle(home string) error {
	m.Settled = true
	return m.Save(home)
}

// UseVersion settles which etcd runs the member, and refuses one that does not fit its data. Says is who wants it.
func (m *Member) UseVersion(v cluster.Version, says string) error {
	switch data := m.DataVersion; {
	case !v.Supported():
		return fmt.Errorf("%s etcd %s, and only %s can be adopted", says, v, cluster.SupportedVersions)
	case !data.IsZero() && !v.SameMinor(data):
		return fmt.Errorf("the data in %s is of etcd %d.%d, and %s %s: adopt it at the version that runs today, and change the version afterwards",
			m.DataDir, data.Major, data.Minor, says, v)
	}
	// A manifest says itself whether the v2 API is on, and etcd-manager has it off.
	if m.Setup.Version = v; m.hasV2Keys && m.Manifest == "" && !m.Manager && v.AtLeast(3, 2) && v.HasV2() {
		m.Setup.V2 = cluster.V2Serve
	}
	return nil
}

// Watch says what has gone wrong since with the old way of running the member, or returns nil.
func (m *Member) Watch() error {
	if _, err := kube.ReadEtcd(m.Manifest); m.Manifest != "" && err == nil {
		return fmt.Errorf("%s is back, and cannot start: remove it, and stop what writes it; for kops' protokube, that is --manage-etcd=false", m.Manifest)
	}
	return nil
}
