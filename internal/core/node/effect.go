package node

import (
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Event is something that has happened. Each is defined beside the effect that it ends, and the code that takes it in.
// Events and effects are plain data: a problem is a sentence, and empty if there is none.
type Event interface{ apply(*Node) }

// Effect is something for the host to do.
type Effect interface{ effect() }

// StoreEffect is one that needs only the store. Package storeio carries those out for both hosts.
type StoreEffect interface {
	Effect
	storeEffect()
}

// ID names an action, a job or a run of the journal. That of a [Start] also names the process that it starts.
type ID int

// These end in no event.
type (
	// Log writes a line.
	Log struct {
		Level slog.Level
		Text  string
		// Term and Dir are what it is about, where they are not zero.
		Term int64
		Dir  cluster.Dir
	}
	// Show says that a turn has ended, so that the log and the monitor can be brought up to date.
	Show struct{}
	// Cancel asks for an effect to be cut short. Its event still comes.
	Cancel struct{ ID ID }
	// CancelAll does that for every effect under way.
	CancelAll struct{}
)

// SetTimer replaces the node's one timer. It ends in a [Tick].
type SetTimer struct{ At time.Time }

// Tick says only that time has passed.
type Tick struct{}

func (Tick) apply(n *Node) { n.timer = time.Time{} }

func (SetTimer) effect()  {}
func (Log) effect()       {}
func (Show) effect()      {}
func (Cancel) effect()    {}
func (CancelAll) effect() {}
func (Exit) effect()      {}
func (Save) effect()      {}

func (*Gossip) effect()    {}
func (SeekPeers) effect()  {}
func (TryPorts) effect()   {}
func (DialLeader) effect() {}

func (Bootstrap) effect()       {}
func (MakeEmpty) effect()       {}
func (Start) effect()           {}
func (Stop) effect()            {}
func (HandOver) effect()        {}
func (Route) effect()           {}
func (Forward) effect()         {}
func (Announce) effect()        {}
func (ReadLogEnd) effect()      {}
func (OfflineSnapshot) effect() {}
func (Discard) effect()         {}
func (Probe) effect()           {}
func (AskMembers) effect()      {}

func (*RunJob) effect()      {}
func (RunJournal) effect()   {}
func (DropLiveCopy) effect() {}

func (InspectMaster) effect()     {}
func (RenewCertificates) effect() {}
func (Download) effect()          {}
func (SyncHosts) effect()         {}
func (SyncZone) effect()          {}

func (*TendAPIServer) effect()     {}
func (CheckSoleAPIServer) effect() {}
func (SettleAdoption) effect()     {}
func (GiveBackTurn) effect()       {}
func (WatchOldPod) effect()        {}

func (ReadRecord) effect()    {}
func (SwapRecord) effect()    {}
func (ReadStatusTag) effect() {}
func (WriteStatus) effect()   {}
func (Register) effect()      {}
func (ReadDesired) effect()   {}
func (ReadRequest) effect()   {}
func (ReadInventory) effect() {}

func (ReadRecord) storeEffect()    {}
func (SwapRecord) storeEffect()    {}
func (ReadStatusTag) storeEffect() {}
func (WriteStatus) storeEffect()   {}
func (Register) storeEffect()      {}
func (ReadDesired) storeEffect()   {}
func (ReadRequest) storeEffect()   {}
func (ReadInventory) storeEffect() {}
