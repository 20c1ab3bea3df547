package store

import (
	"bytes"
	"context"
	"errors"
	"net/http"
)

var errRightTagRefused = errors.New("the server refused a conditional write whose condition holds")

// failedSwap is a conditional write that a server did not confirm. Status is that of its answer, or zero.
type failedSwap struct {
	key    Key
	body   []byte
	old    Tag
	status int
	err    error
}

// settle reads the key to see what became of the write. The SDKs resend when a reply is lost, so even a 412 may follow
// our own success.
func (f failedSwap) settle(ctx context.Context, s Store) (Tag, error) {
	present, tag, readErr := s.Get(ctx, f.key, int64(len(f.body)))
	known := readErr == nil || errors.Is(readErr, ErrNotFound) || errors.Is(readErr, ErrTooLarge)
	switch {
	case readErr == nil && bytes.Equal(present, f.body):
		return tag, nil
	case known && tag != f.old && f.status/100 != 4:
		return Absent, errUnanswered
	case known && tag != f.old:
		return Absent, ErrConflict
	case known && f.old != Absent && f.status == http.StatusPreconditionFailed:
		return Absent, errRightTagRefused
	default:
		return Absent, f.err
	}
}
