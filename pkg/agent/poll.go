package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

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
	leading, led, lost := plan.Leading(*v), a.leaderReachable(), v.Stored.Edition != v.Self.Saved
	age := v.Now.Sub(a.started)
	v.Looked = v.Looked || v.Stored.Read || v.Stored.Problem != "" && age > time.Second || age > 3*time.Second
	if !v.Looked {
		a.wakeBy(v.Now.Add(100 * time.Millisecond))
	}
	if !a.swapping {
		a.every(&a.readRecord, pick(!led || lost || v.Stored.Problem != "", 1, 8), a.recordReader)
	}
	if v.Stored.Newer || plan.StoreIsForeign(v) {
		a.seek()
		return // nothing more is read from, or written to, a store that is not this agent's
	}
	if missing := a.seek(); missing || a.registered == nil {
		a.every(&a.register, pick(age < time.Minute || a.registered == nil, 1, 30), a.registrar)
	}
	if !leading {
		a.every(&a.readStatus, pick(!led, 1, 15), a.statusReader)
		if lost && !led {
			a.every(&a.readRequest, second, a.requestReader)
		}
		v.Desired, a.readDesired.began, a.readInventory.began = cluster.Desired{Request: v.Desired.Request}, time.Time{}, time.Time{}
		return
	}
	// One command is often followed by another. Each leaves a request, which has the whole wish read at once.
	hurry := !a.calm() || !v.Desired.Read || v.Now.Sub(a.askedAt) < 10*time.Second
	a.every(&a.readRequest, pick(hurry, 1, 2), a.requestReader)
	a.every(&a.readDesired, pick(hurry, 1, 2), func() work { return a.desiredReader(pick(hurry, 3, 6)) })
	if !v.Inventory.Read && v.Now.Sub(a.readInventory.began) > second {
		a.readInventory.began = time.Time{}
	}
	a.every(&a.readInventory, pick(!v.Local.Record.Formed(), 2, 14), a.inventoryReader)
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
			if errors.Is(err, store.ErrUnconditional) && a.adopted == nil && (!a.view.Looked || !a.view.Local.Record.Formed()) {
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

// desiredReader reads the version key, and the rest of the wish if that has changed or they are due.
func (a *agent) desiredReader(restEvery time.Duration) work {
	files, known, term, began := a.files, a.view.Desired.Edition, a.view.Self.Saved.Term, a.view.Now
	rest := !a.view.Desired.Read || began.Sub(a.restRead) > restEvery-restEvery/10
	return func(ctx context.Context) func() {
		key, err := control.ReadFile(ctx, a.store, control.VersionKey)
		if rest = rest || key.Tag != files.Version.Tag; err == nil && rest {
			files.Version = key
			err = files.ReadRest(ctx, a.store)
		}
		if err == nil && files.Edition() != known {
			a.post(func() {
				if term == a.view.Self.Saved.Term && !began.Before(a.restRead) {
					a.sawDesired(files, a.view.Desired.Request, began)
				}
			})
		}
		return func() {
			if a.note("wish", err); err == nil && rest && began.After(a.restRead) {
				a.restRead = began
			}
		}
	}
}

func (a *agent) sawDesired(files control.Files, request cluster.Request, read time.Time) {
	a.files, a.view.Desired, a.restRead = files, files.Desired(), read
	a.view.Desired.Request = request
}

// requestReader reads the wish again with a new request, so that it meets what was written before it.
func (a *agent) requestReader() work {
	known := a.view.Desired.Request.ID
	return func(ctx context.Context) func() {
		request, _, err := control.ReadRequest(ctx, a.store)
		if err == nil && request.ID != known {
			if files, err := control.ReadFiles(ctx, a.store); err == nil {
				a.post(func() {
					a.sawDesired(files, request, time.Now())
					a.askedAt, a.published.began = time.Now(), time.Time{}
					a.lookAround()
					a.tryingPorts.began = time.Time{}
				})
			}
		}
		return func() {}
	}
}

func (a *agent) inventoryReader() work {
	inventory, term := a.view.Inventory, a.view.Self.Saved.Term
	findNewest := !inventory.Read || !a.view.Local.Record.Formed()
	return func(ctx context.Context) func() {
		var err error
		if inventory.Marker, inventory.Commands, err = control.ReadInventory(ctx, a.store); err == nil && findNewest {
			var newest cluster.Backup
			if newest, err = a.repo.Describe(ctx, cluster.Latest); err == nil || errors.Is(err, backup.ErrUnusable) {
				inventory.Newest, err = &newest, nil
			} else if errors.Is(err, backup.ErrMissing) {
				inventory.Newest, err = nil, nil
			}
		}
		return func() {
			if a.note("shelf", err); err == nil && term == a.view.Self.Saved.Term {
				a.view.Inventory, a.view.Inventory.Read = inventory, true
			}
		}
	}
}
