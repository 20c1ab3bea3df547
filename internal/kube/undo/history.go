package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// ErrRefused marks an error that needs the operator, and that a retry will not fix.
var ErrRefused = errors.New("refused")

type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// History is a cluster's past, as its store has it.
type History struct {
	Repo *backup.Repo
	// Live is how far the running journal has come.
	Live cluster.Journal
}

// database is the v3 database of one moment, in a file.
type database struct {
	*backup.State
	path string
}

// at returns the same database that a restore to t would begin with.
func (h History) at(ctx context.Context, t time.Time) (database, error) {
	state, err := h.Repo.FetchAt(ctx, t, h.Live)
	if err != nil {
		return database{}, err
	}
	seed, err := state.AsIs()
	if err == nil && (seed.DB == "" || state.Survey(cluster.DefaultSettings().KeepV2).InV2()) {
		err = refuse(`at %s the data was in the v2 keyspace, and this works only on v3: `+
			`look into it with "etcd-pilot backup serve", or go back to it with "etcd-pilot restore --to-time"`, cluster.FineStamp(t))
	}
	if err != nil {
		state.Close()
		return database{}, err
	}
	return database{state, seed.DB}, nil
}

// summarise returns what describe makes of each key that was in a scope at a time.
func summarise[T any](
	ctx context.Context, h History, t time.Time, scope cluster.Scope, describe func(etcdv3.KeyValue) T,
) (map[string]T, error) {
	db, err := h.at(ctx, t)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	keys := map[string]T{}
	_, err = etcdv3.Read(db.path, func(kv etcdv3.KeyValue, deleted bool) {
		if key := string(kv.Key); deleted {
			delete(keys, key)
		} else if ParseKey(key).In(scope) {
			keys[key] = describe(kv)
		}
	})
	return keys, err
}

// spans returns the stretches of time that the store has. Without a journal, that is the moment of the latest backup.
func (h History) spans(ctx context.Context) ([]cluster.Span, error) {
	spans, err := h.Repo.ListedSpans(ctx, h.Live)
	if err != nil {
		return nil, err
	}
	latest, err := h.Repo.Describe(ctx, cluster.Latest)
	if err == nil && (len(spans) == 0 || latest.UID != "" && latest.Flaw == "" && latest.Time.After(spans[len(spans)-1].To)) {
		spans = append(spans, cluster.Span{From: latest.Time, To: latest.Time, Origin: latest.Origin})
	}
	if len(spans) == 0 {
		return nil, err
	}
	return spans, nil
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

// lastCovered returns t or, if the journal was paused at t, the last time before it that the journal covers. If the
// journal covers no earlier time, it returns t.
func (h History) lastCovered(ctx context.Context, t time.Time) time.Time {
	spans, _ := h.Repo.ListedSpans(ctx, h.Live)
	for _, span := range slices.Backward(spans) {
		if !span.From.After(t) {
			return earlier(t, span.To)
		}
	}
	return t
}
