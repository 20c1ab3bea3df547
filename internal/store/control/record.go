package control

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

var (
	// ErrNewer means that a file is in a format of a later release, and must be left alone.
	ErrNewer = errors.New("it has a newer format than this etcd-pilot knows: upgrade it")
	// ErrGarbled means that a file cannot be parsed as what its name says it is.
	ErrGarbled = errors.New("it is damaged")
)

// Decode reads one of our own JSON files. It looks at the format first, since a later one may not even parse.
func Decode[T any](raw []byte) (*T, error) {
	var head struct{ Format int }
	var value T
	switch err := json.Unmarshal(raw, &head); {
	case head.Format > cluster.Format:
		return nil, ErrNewer
	case err != nil || head.Format < 1 || json.Unmarshal(raw, &value) != nil:
		return nil, ErrGarbled
	}
	return &value, nil
}

// read returns nil and no error for a key that is absent, or still has the known tag.
func read[T any](
	ctx context.Context, s store.Store, key store.Key, known store.Tag, decode func([]byte) (*T, error),
) (*T, store.Tag, error) {
	body, tag, err := s.Get(ctx, key, maxOwnBytes)
	if errors.Is(err, store.ErrNotFound) {
		return nil, store.Absent, nil
	} else if err != nil && !errors.Is(err, store.ErrTooLarge) {
		return nil, store.Absent, err
	}
	if tag == known {
		return nil, tag, nil
	}
	value, err := decode(body)
	if err != nil {
		return nil, tag, fmt.Errorf("read %s/%s: %w", s.URL(), key, err)
	}
	return value, tag, nil
}

// DecodeRecord is Decode for the record, and also checks the invariants that the planner relies on.
func DecodeRecord(raw []byte) (*cluster.Record, error) {
	r, err := Decode[cluster.Record](raw)
	if err == nil && !r.Sound() {
		return nil, ErrGarbled
	}
	return r, err
}

// ReadRecord returns the record, or nil if there is none.
func ReadRecord(ctx context.Context, s store.Store) (*cluster.Record, store.Tag, error) {
	return ReadRecordUnless(ctx, s, store.Absent)
}

// RecordIfUsable returns the record, or nil if it is absent or damaged. An error means that its content is unknown.
func RecordIfUsable(ctx context.Context, s store.Store) (*cluster.Record, error) {
	record, _, err := ReadRecord(ctx, s)
	if errors.Is(err, ErrGarbled) {
		return nil, nil
	}
	return record, err
}

// ReadRecordUnless is [ReadRecord], but also returns nil, without decoding it, for a record that still has the known tag.
func ReadRecordUnless(ctx context.Context, s store.Store, known store.Tag) (*cluster.Record, store.Tag, error) {
	return read(ctx, s, recordKey, known, DecodeRecord)
}

// SwapRecord gives r a new write ID, and stores it if the stored record still has the tag old.
func SwapRecord(ctx context.Context, s store.Store, r *cluster.Record, old store.Tag) (store.Tag, error) {
	r.Write = rand.Text()
	return s.Swap(ctx, recordKey, encode(r), old)
}

func encode[T any](value T) []byte {
	b, _ := json.MarshalIndent(value, "", " ")
	return append(b, '\n')
}

// ReadStatus returns the last status that a leader published, or nil.
func ReadStatus(ctx context.Context, s store.Store) (*cluster.Published, store.Tag, error) {
	return read(ctx, s, StatusKey, store.Absent, decodeStatus)
}

func decodeStatus(raw []byte) (*cluster.Published, error) {
	p, err := Decode[cluster.Published](raw)
	if err == nil && p.View != nil && slices.Contains(p.View.Peers, nil) {
		return nil, ErrGarbled
	}
	return p, err
}

// WriteStatus publishes a status.
func WriteStatus(ctx context.Context, s store.Store, status cluster.Published) error {
	b, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return s.Put(ctx, StatusKey, b)
}

// ReadRequest returns the stored request; the store holds one at a time. Of a request that this release does not
// understand, it returns enough for the leader to refuse it.
func ReadRequest(ctx context.Context, s store.Store) (request cluster.Request, tag store.Tag, err error) {
	f, err := ReadFile(ctx, s, requestKey)
	if f.Tag != store.Absent && json.Unmarshal(f.Body, &request) != nil && request.Format <= cluster.Format {
		request = cluster.Request{}
	}
	return request, f.Tag, err
}

// SwapRequest stores a request if the stored one still has the tag old.
func SwapRequest(ctx context.Context, s store.Store, request cluster.Request, old store.Tag) (store.Tag, error) {
	return s.Swap(ctx, requestKey, encode(request), old)
}

// ClearRequest puts a harmless request in the place of one, unless another has taken the slot since.
func ClearRequest(ctx context.Context, s store.Store, id cluster.RequestID) error {
	held, tag, err := ReadRequest(ctx, s)
	if err != nil || held.ID != id {
		return err
	}
	refresh := cluster.Request{Format: cluster.Format, ID: id + "-taken", Kind: cluster.AskRefresh, At: held.At}
	if _, err := SwapRequest(ctx, s, refresh, tag); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}
