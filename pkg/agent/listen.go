package agent

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// listener is what comes in: from the peers by gossip, and from the store by polling.
type listener struct {
	peers []rumour
	// stored is the record that the store last showed, and tag its tag. Epoch counts the times that
	// they were learned other than by a read, so that a read from before can be told apart.
	stored *cluster.Record
	tag    store.Tag
	epoch  int
	probed bool

	files      control.Files
	registered []cluster.Node
	// statusTag is that of the leader's status, unchanged since statusSeen.
	statusTag  store.Tag
	statusSeen time.Time
	// restRead is when the spec and the settings were last read, and askedAt when a new request was.
	restRead, askedAt time.Time
	rivalSince        time.Time

	readRecord, readStatus, readDesired, readRequest, readInventory, register routine
}

// rumour is what an agent gossips. The record and the status are parsed only by those who need them.
type rumour struct {
	Format int             `json:"format"`
	Report cluster.Report  `json:"report"`
	Record json.RawMessage `json:"record,omitempty"`
	// Tag is the record's in the store, if the agent knows it.
	Tag    store.Tag       `json:"tag,omitempty"`
	Status *cluster.Status `json:"status,omitempty"`
	// Asked is the last request that the leader has seen. With a new one, an operator is waiting for news.
	Asked cluster.RequestID `json:"asked,omitempty"`

	raw []byte
}

func (a *agent) hear() {
	known := a.peers
	a.peers, a.view.Peers = nil, nil
	for _, peer := range a.gossip.Peers() {
		i := slices.IndexFunc(known, func(r rumour) bool { return string(r.raw) == string(peer.State) })
		if i >= 0 {
			a.peers = append(a.peers, known[i])
		} else if r, err := control.Decode[rumour](peer.State); err == nil {
			r.raw = peer.State
			if !slices.ContainsFunc(known, func(old rumour) bool { return old.Report.Boot == r.Report.Boot && old.Asked == r.Asked }) {
				a.lookAround()
				a.tryingPorts.began = time.Time{}
			}
			a.peers = append(a.peers, *r)
		}
	}
	if len(a.peers) < len(known) {
		a.lookAround()
	}
	for _, r := range a.peers {
		a.view.Peers = append(a.view.Peers, r.Report)
	}
}

// learn saves the newest record on offer, and any release.
func (a *agent) learn() {
	a.save(plan.Learn(a.view, a.stored))
	for _, peer := range a.peers {
		mine := a.view.Local.Record.Edition()
		if theirs := peer.Report.Saved; theirs.UID == mine.UID && !theirs.After(mine) || theirs.UID == "" {
			continue
		}
		r, err := control.DecodeRecord(peer.Record)
		if err != nil || !a.save(plan.Learn(a.view, r)) || a.view.Local.Record != r {
			continue
		}
		// Knowing the tag saves a new leader two trips to the store.
		if stored := a.view.Stored; peer.Tag != store.Absent && stored.Edition.UID == r.UID && r.Edition().After(stored.Edition) {
			a.sawStored(r, peer.Tag)
			a.epoch++
		} else {
			a.readRecord.began = time.Time{}
		}
	}
}

// save reports whether next is on disk. Until it is, the agent goes on as before.
func (a *agent) save(next *cluster.Local) bool {
	if next == nil {
		return false
	}
	err := a.home.save(*next)
	if a.note("state", err); err == nil {
		a.view.Local = *next
		a.lookAround()
	}
	return err == nil
}

func (a *agent) sawStored(r *cluster.Record, tag store.Tag) {
	a.stored, a.tag = r, tag
	a.view.Stored.Read, a.view.Stored.Edition, a.view.Stored.Newer = true, r.Edition(), false
}

func (a *agent) leaderReachable() bool {
	return a.view.Local.Record != nil && slices.Contains(a.view.Self.Reachable, a.view.Local.Record.Leader.Boot)
}

// seek tells gossip where the peers should be, and reports whether any is missing. It also ends
// an agent whose name is taken, once that is clearly more than its own former self.
func (a *agent) seek() (missing bool) {
	v := a.view
	rescuing := v.Local.Rescue != nil && v.Local.Rescued.IsZero() && !v.Self.SnapshotDamaged
	if rival, taken := plan.Namesake(v); !taken || rescuing {
		a.rivalSince = v.Now
	} else if v.Now.Sub(a.rivalSince) > 8*time.Second {
		a.fatal = fmt.Errorf("the name %s is taken by the agent at %s: give this one another --name, or stop that one", rival.Name, rival.Address)
	}
	var addrs []netip.AddrPort
	for _, node := range a.registered {
		addrs = append(addrs, node.At(node.Gossip))
	}
	if r := v.Local.Record; r != nil {
		for _, node := range r.Nodes {
			if node.Gossip != 0 { // one that is not adopted yet has none
				addrs = append(addrs, node.At(node.Gossip))
			}
			missing = missing || node.Name != v.Self.Name && !slices.ContainsFunc(v.Peers, func(p cluster.Report) bool { return p.Name == node.Name })
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	a.gossip.Seek(slices.Compact(addrs))
	return missing || !v.Local.Record.Formed() || !a.leaderReachable()
}
