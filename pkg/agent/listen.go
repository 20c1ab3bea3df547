package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
	"github.com/etcd-pilot/etcd-pilot/internal/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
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
	registered []netip.AddrPort
	// statusTag is that of the leader's status, unchanged since statusSeen.
	statusTag  store.Tag
	statusSeen time.Time
	restRead   time.Time
	rivalSince time.Time

	readRecord, readStatus, readWish, readRequest, readShelf, register routine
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
		if theirs := peer.Report.Saved; theirs.UID == mine.UID && !theirs.After(mine) || theirs.UID == "" || theirs.UID != mine.UID && mine.Committed > 0 {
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

// poll asks the store for what may have changed. The periods keep an idle cluster of three under
// $6 a month at S3's list price; a directory costs nothing to ask.
func (a *agent) poll() {
	v := &a.view
	second := time.Second
	if strings.HasPrefix(a.store.URL(), "file:") {
		second /= 4
	}
	pick := func(hurry bool, fast, slow time.Duration) time.Duration {
		if hurry {
			return fast * second
		}
		return slow * second
	}
	leading, led, lost := plan.Leading(*v), a.leaderHeard(), v.Stored.Edition != v.Self.Saved
	age := v.Now.Sub(a.started)
	v.Looked = v.Looked || v.Stored.Read || v.Stored.Problem != "" && age > time.Second || age > 3*time.Second
	if !v.Looked {
		a.wakeBy(v.Now.Add(100 * time.Millisecond))
	}
	if !a.swapping {
		a.every(&a.readRecord, pick(!led || lost || v.Stored.Problem != "", 1, 8), a.recordReader)
	}
	if v.Stored.Newer || v.Self.Saved.Committed > 0 && v.Stored.Edition.Committed > 0 && v.Stored.Edition.UID != v.Self.Saved.UID {
		a.seek()
		return // nothing more is read from, or written to, a store that is not this agent's
	}
	if missing := a.seek(); missing || a.registered == nil {
		a.every(&a.register, pick(age < time.Minute || a.registered == nil, 1, 30), a.registrar)
	}
	if !leading {
		a.every(&a.readStatus, pick(!led, 1, 15), a.statusReader)
	}
	if !leading {
		if lost && !led {
			a.every(&a.readRequest, second, a.requestReader)
		}
		v.Wish, a.readWish.began, a.readShelf.began = cluster.Wish{Request: v.Wish.Request}, time.Time{}, time.Time{}
		return
	}
	a.every(&a.readWish, second, func() work { return together(a.wishReader(3*second), a.requestReader()) })
	if !v.Shelf.Read && v.Now.Sub(a.readShelf.began) > second {
		a.readShelf.began = time.Time{}
	}
	a.every(&a.readShelf, pick(!v.Local.Record.Formed(), 2, 15), a.shelfReader)
}

func (a *agent) leaderHeard() bool {
	return a.view.Local.Record != nil && slices.Contains(a.view.Self.Hears, a.view.Local.Record.Leader.Boot)
}

// seek tells gossip where the peers should be, and reports whether any is missing. It also ends
// an agent whose name is taken, once that is clearly more than its own former self.
func (a *agent) seek() (missing bool) {
	v := a.view
	if rival, taken := plan.Namesake(v); !taken {
		a.rivalSince = v.Now
	} else if v.Now.Sub(a.rivalSince) > 8*time.Second {
		a.fatal = fmt.Errorf("the name %s is taken by the agent at %s: give this one another --name, or stop that one", rival.Name, rival.Address)
	}
	addrs := slices.Clone(a.registered)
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
	return missing || !v.Local.Record.Formed() || !a.leaderHeard()
}

func (a *agent) recordReader() work {
	epoch, probed, name := a.epoch, a.probed, a.view.Self.Name
	return func(ctx context.Context) func() {
		r, tag, err := control.ReadRecord(ctx, a.store)
		newer, garbled := errors.Is(err, control.ErrNewer), errors.Is(err, control.ErrGarbled)
		answered := err == nil || newer || garbled
		if answered {
			if err = nil; !probed && !newer {
				err = store.Probe(ctx, a.store, name)
			}
		}
		return func() {
			if errors.Is(err, store.ErrUnconditional) && (!a.view.Looked || !a.view.Local.Record.Formed()) {
				a.fatal = err
			}
			a.probed, a.view.Stored.Problem = a.probed || err == nil && !newer, text(err)
			if answered && epoch == a.epoch {
				a.sawStored(r, tag)
				a.view.Stored.Newer = newer
			}
		}
	}
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// statusReader measures the leader's silence by this agent's own clock, and only while the store answers.
func (a *agent) statusReader() work {
	asked, term := a.view.Now, a.view.Self.Saved.Term
	return func(ctx context.Context) func() {
		_, tag, err := a.store.Get(ctx, control.StatusKey, 0)
		return func() {
			known := err == nil || errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrNotFound)
			tag += store.Tag(fmt.Sprint(" ", term))
			if !known || tag != a.statusTag {
				a.statusTag, a.statusSeen = tag, time.Now()
			}
			if a.view.Stored.Silent = max(0, asked.Sub(a.statusSeen)); !known || term != a.view.Self.Saved.Term {
				a.statusTag, a.view.Stored.Silent = "", 0
			}
		}
	}
}

func (a *agent) registrar() work {
	node := a.view.Self.Node
	return func(ctx context.Context) func() {
		peers, err := control.Register(ctx, a.store, node)
		return func() {
			if err == nil {
				a.registered = peers
			}
		}
	}
}

func (a *agent) wishReader(restEvery time.Duration) work {
	files, term, began := a.files, a.view.Self.Saved.Term, a.view.Now
	rest := !a.view.Wish.Read || began.Sub(a.restRead) > restEvery-restEvery/10
	return func(ctx context.Context) func() {
		key, err := control.ReadFile(ctx, a.store, control.VersionKey)
		if rest = rest || key.Tag != files.Version.Tag; err == nil && rest {
			files.Version = key
			err = files.ReadRest(ctx, a.store)
		}
		return func() {
			if a.note("wish", err); err != nil || !rest || term != a.view.Self.Saved.Term || began.Before(a.restRead) {
				return
			}
			a.restRead = began
			if request := a.view.Wish.Request; !a.view.Wish.Read || files.Edition() != a.view.Wish.Edition {
				a.files, a.view.Wish = files, files.Wish()
				a.view.Wish.Request = request
			}
		}
	}
}

// requestReader reads the wish again with a new request, so that it meets what was written before it.
func (a *agent) requestReader() work {
	known := a.view.Wish.Request.ID
	return func(ctx context.Context) func() {
		request, _, err := control.ReadRequest(ctx, a.store)
		var files control.Files
		if err == nil && request.ID != known {
			files, err = control.ReadFiles(ctx, a.store)
		}
		return func() {
			if err == nil && request.ID != known {
				a.files, a.view.Wish, a.restRead = files, files.Wish(), time.Now()
				a.view.Wish.Request = request
				a.published.began = time.Time{}
				a.lookAround()
			}
		}
	}
}

func (a *agent) shelfReader() work {
	shelf, term := a.view.Shelf, a.view.Self.Saved.Term
	findNewest := !shelf.Read || !a.view.Local.Record.Formed()
	return func(ctx context.Context) func() {
		var err error
		if shelf.Marker, shelf.Commands, err = control.ReadShelf(ctx, a.store); err == nil && findNewest {
			var newest cluster.Backup
			if newest, err = a.repo.Describe(ctx, cluster.Latest); err == nil || errors.Is(err, backup.ErrUnusable) {
				shelf.Newest, err = &newest, nil
			} else if errors.Is(err, backup.ErrMissing) {
				shelf.Newest, err = nil, nil
			}
		}
		return func() {
			if a.note("shelf", err); err == nil && term == a.view.Self.Saved.Term {
				a.view.Shelf, a.view.Shelf.Read = shelf, true
			}
		}
	}
}
