package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// replayer applies changes to a State, each once, up to a time.
type replayer struct {
	*State
	db     *etcdv3.DB
	at     cluster.Position
	until  int64
	passed [2]bool // per keyspace: a change later than until has been met
	// checking is true for a stopped member's data, whose last changes must be compared with the journal's.
	checking bool
	// ended are the leases whose last change was their end.
	ended map[int64]bool
}

// segmentError says which segment could not be replayed.
type segmentError struct {
	segment segment
	// good is the time up to which the journal was replayed.
	good  time.Time
	cause error
}

func (e segmentError) Error() string {
	return fmt.Sprintf("the journal is good only up to %s: segment %s: %v", cluster.FineStamp(e.good), e.segment.key(), e.cause)
}

func (e segmentError) Unwrap() error { return e.cause }

// replay applies the changes in links to s, up to time t. If it fails with ErrUnusable, s is still consistent:
// it holds the data as of the last good change.
func (r *Repo) replay(ctx context.Context, s *State, links []segment, t time.Time) (err error) {
	p := &replayer{State: s, at: s.Backup.Position, until: t.UnixMilli(), ended: map[int64]bool{}}
	p.checking = len(links) > 0 && links[0].timeline != 0 && links[0].timeline == s.Backup.Ancestor.Timeline
	if p.checking {
		p.at.Raft = s.Backup.Ancestor.Raft
	}
	if p.checking && p.at.Raft > 0 { // a segment's anchor can lie beyond its last v2 change, and the member has all up to there
		p.at.Raft = max(p.at.Raft, s.Backup.Ancestor.Anchor.Index)
	}
	defer func() { s.Backup.Position = s.Backup.Max(p.at) }()
	s.Holds = fmt.Sprintf("the data as of %s (backup %s)", cluster.FineStamp(s.Backup.Time), s.Backup.Name)
	if s.seed.DB != "" {
		if p.db, err = etcdv3.Edit(s.seed.DB); err != nil {
			return err
		}
		p.at.Revision = p.db.Revision()
		defer func() {
			s.contents.Revision = p.at.Revision
			err = cmp.Or(p.db.Revoke(p.ended), p.db.Close(), err)
		}()
	}
	if last := slices.IndexFunc(links, func(s segment) bool { return s.end.After(t) }); last >= 0 {
		links = links[:min(len(links), last+2)] // a v2 entry may be sent one segment after it was seen
	}
	good := s.Backup.Time
	err = r.fetchInOrder(ctx, links, func(link segment, packed []byte, err error) error {
		if err == nil {
			err = link.read(packed, p.apply)
		}
		if err != nil {
			return segmentError{link, good, err}
		}
		good = slices.MaxFunc([]time.Time{good, link.through()}, time.Time.Compare)
		return nil
	})
	if errors.Is(err, ErrUnusable) && good.UnixMilli() >= p.until {
		return nil
	}
	return err
}

func (p *replayer) apply(c change) error {
	if c.Lease != nil {
		return p.applyLease(c)
	}
	keyspace := min(len(c.Ops), 1)
	if p.at.Covers(c.Position) && p.checking {
		return p.check(c)
	} else if p.at.Covers(c.Position) {
		return nil
	}
	p.passed[keyspace] = p.passed[keyspace] || c.Seen > p.until
	if p.passed[keyspace] {
		return nil
	}
	var last string
	switch {
	case len(c.Ops) == 0 && p.seed.V2 != nil:
		if err := p.seed.V2.Apply(etcdv2.Entry{Data: c.Entry, Membership: c.Membership}); err != nil {
			return unusable{err}
		}
		last = fmt.Sprint("v2 index ", p.seed.V2.Index())
	case p.db == nil || len(c.Ops) == 0 || c.Revision != p.at.Revision+1:
		return unusable{fmt.Errorf("it does not follow revision %d", p.at.Revision)}
	default:
		for _, o := range c.Ops {
			if err := p.applyOp(o, c.Revision); err != nil {
				return err
			}
		}
		p.contents.Used, last = true, fmt.Sprint("revision ", c.Revision)
	}
	p.at = p.at.Max(c.Position)
	p.Holds = fmt.Sprintf("the data as of %s (%s)", cluster.FineStamp(time.UnixMilli(c.Seen)), last)
	return nil
}

// applyLease may be given a change that the backup already holds. That is harmless, because every later change follows.
func (p *replayer) applyLease(c change) error {
	switch l := c.Lease; {
	case c.Seen > p.until:
		return nil
	case p.db == nil || l.ID == 0 || l.TTL < 0:
		return unusable{errors.New("it holds a lease that etcd cannot have granted")}
	case l.TTL == 0:
		p.ended[l.ID] = true
		return nil
	default:
		delete(p.ended, l.ID)
		return p.db.Grant(l.ID, l.TTL)
	}
}

func (p *replayer) applyOp(o op, revision int64) error {
	if o.Delete {
		return p.db.Delete(o.Key, revision)
	}
	if o.Lease != 0 {
		if err := p.db.Grant(o.Lease, o.TTL); err != nil {
			return err
		}
	}
	return p.db.Put(o.keyValue(revision))
}

func (o op) keyValue(revision int64) etcdv3.KeyValue {
	return etcdv3.KeyValue{Key: o.Key, Value: o.Value, Create: o.Create, Mod: revision, Version: o.Version, Lease: o.Lease}
}
