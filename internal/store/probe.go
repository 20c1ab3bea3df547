package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const probePrefix = "pilot/probe/"

// errUnanswered is a conflict that was found by reading the key after a write got no clear answer.
// It does not show that the store would have refused the write.
var errUnanswered = fmt.Errorf("%w", ErrConflict)

// Probe checks that s honours conditional writes. Each agent probes under keys of its own, one for
// each condition, because S3 refuses conditional writes to one key that overlap.
func Probe(ctx context.Context, s Store, name cluster.Name) error {
	prefix := Key(probePrefix + string(name) + "-")
	var both sync.WaitGroup
	var ifAbsent error
	both.Go(func() { ifAbsent = refusesStale(ctx, s, prefix+Key(rand.Text()), false) })
	ifMatch := refusesStale(ctx, s, prefix+Key(rand.Text()), true)
	both.Wait()
	if errors.Is(ifMatch, ErrUnconditional) {
		return ifMatch
	}
	return cmp.Or(ifAbsent, ifMatch)
}

// refusesStale makes a key, replaces it if asked to, and then tries the last write's condition again.
func refusesStale(ctx context.Context, s Store, key Key, replace bool) error {
	write := func(old Tag) (Tag, error) { return s.Swap(ctx, key, []byte(rand.Text()), old) }
	stale := Absent
	tag, err := write(stale)
	if err != nil {
		return err
	}
	defer s.Delete(ctx, key) //nolint:errcheck // a leftover is a few bytes that nothing reads
	if replace {
		if _, err := write(tag); err != nil {
			return err
		}
		stale = tag
	}
	switch _, err := write(stale); {
	case err == nil:
		return fmt.Errorf("%s: %w", s.URL(), ErrUnconditional)
	case errors.Is(err, errUnanswered):
		return fmt.Errorf("%s: the test of conditional writes was not answered", s.URL())
	case errors.Is(err, ErrConflict):
		return nil
	default:
		return err
	}
}
