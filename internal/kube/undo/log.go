package undo

import (
	"context"
	"time"
	"unicode/utf8"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// Op is what a change did to its key.
type Op string

// The kinds of change.
const (
	Put    Op = "put"
	Delete Op = "delete"
)

// Entry is one change, without its value.
type Entry struct {
	Time     time.Time `json:"time"`
	Revision int64     `json:"revision"`
	Op       Op        `json:"op"`
	Object
	// KeyBase64 is set for a key that is not UTF-8, and so cannot be a JSON string.
	KeyBase64 []byte `json:"keyBase64,omitempty"`
}

// Query selects changes. A zero Until is no limit.
type Query struct {
	cluster.Scope
	Since, Until time.Time
	OnlyDeletes  bool
}

// Log visits the changes that a query selects, oldest first, and returns a sentence about each thing that it could not show.
func (h History) Log(ctx context.Context, q Query, visit func(Entry) error) (omitted []string, err error) {
	return h.Repo.Changes(ctx, q.Since, q.Until, func(c backup.Change) error {
		e := Entry{Time: c.Time, Revision: c.Revision, Op: Put, Object: ParseKey(c.Key)}
		if c.Deleted {
			e.Op = Delete
		}
		if !utf8.ValidString(c.Key) {
			e.KeyBase64 = []byte(c.Key)
		}
		if !e.In(q.Scope) || q.OnlyDeletes && !c.Deleted {
			return nil
		}
		return visit(e)
	})
}
