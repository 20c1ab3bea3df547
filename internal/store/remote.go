package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// This file has what the stores on the vendors' SDKs have in common.

// attemptTimeout is how long a request with little or no body may go unanswered before it is sent again.
const attemptTimeout = 3 * time.Second

// attemptTime gives a request one more second for each 128 KiB that it carries.
func attemptTime(bytes int) time.Duration {
	return attemptTimeout + time.Duration(bytes>>17)*time.Second
}

var errNoAnswer = errors.New("no answer in time")

// briefly drops URLs and ports from a failure of the network, so that one fault always reads the same.
func briefly(err error) error {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	request, isRequest := errors.AsType[*url.Error](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errNoAnswer
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case isLookup:
		return fmt.Errorf("%s cannot be looked up", lookup.Name)
	case isErrno:
		return errno
	case errors.Is(err, io.EOF):
		return errors.New("the connection closed without an answer")
	case isRequest:
		return request.Err
	}
	return err
}

// whole is the source of an upload. It hides the kind of a read error, and repeats it, because an SDK may take
// an error that wraps io.EOF for the end, or drop one that comes with data, and would then publish a part.
type whole struct {
	from io.Reader
	err  error
}

var errSourceFailed = errors.New("what was to be uploaded could not be read")

func (w *whole) Read(p []byte) (int, error) {
	if w.err != nil {
		return 0, errSourceFailed
	}
	n, err := w.from.Read(p)
	if err != nil && err != io.EOF {
		w.err = err
		return 0, errSourceFailed
	}
	return n, err
}

// uploadWhole calls send with all of r, and fails if that stands still. An error of r's is returned as it is.
func uploadWhole(ctx context.Context, r io.Reader, send func(context.Context, io.Reader) error) error {
	ctx, watched := watch(ctx)
	defer watched.stop()
	source := &whole{from: r}
	watched.from = source
	err := send(ctx, watched)
	if errors.Is(err, errSourceFailed) {
		return source.err
	}
	return watched.explainStall(err)
}

// forEach makes one request for each item, several at once, for stores that take no batches.
func forEach[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for _, item := range items {
		g.Go(func() error { return do(ctx, item) })
	}
	return g.Wait()
}

// between reports whether a listed key belongs in the answer. Consoles make keys that end in "/" for folders.
func between(key, after, before Key) bool {
	return key > after && (before == "" || key < before) && !strings.HasSuffix(string(key), "/")
}
