// Package store is the shared place for a cluster's desired state, record and backups: a prefix in S3,
// Google Cloud Storage or Azure Blob Storage, or a directory. All offer compare-and-swap, which is what fences a leader.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Key is a path below the store's root, with "/" between its parts.
type Key string

// Tag stands for one content of a key. It is opaque, and may come back if the content does.
type Tag string

// Absent is the Tag of a key that does not exist.
const Absent Tag = ""

// Object is one entry of a listing.
type Object struct {
	Key  Key
	Size int64
	// Modified is when it was written, by the store's own clock.
	Modified time.Time
}

var (
	// ErrNotFound means that the store answered, and does not have the key. Any other error is "unknown".
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the key no longer has the given Tag, so that the write can no longer land.
	ErrConflict = errors.New("changed by another writer")
	// ErrTooLarge means that an object is over the limit that its reader set.
	ErrTooLarge = errors.New("too large")
	// ErrDenied means that the store refused for lack of permission.
	ErrDenied = errors.New("access denied")
	// ErrNoPlace means that the store's bucket or directory does not exist.
	ErrNoPlace = errors.New("the store does not exist")
	// ErrBadURL means that a URL names no store.
	ErrBadURL = errors.New("write s3://bucket/prefix, gs://bucket/prefix, azureblob://account/container/prefix or file:///dir")
	// ErrUnconditional means that the store accepted a write that it had to refuse.
	ErrUnconditional = errors.New("the store ignores conditional writes, so two leaders could both commit: " +
		"use AWS S3, or a server that honours If-Match and If-None-Match")
)

// Store holds one cluster's objects. Every call has a deadline of its own; a stream fails when it
// makes no progress for too long. An error is one line, and the same fault always gives the same text.
type Store interface {
	// URL is the store's address in normalised form.
	URL() string
	// Get reads a whole object of at most limit bytes. With ErrTooLarge it still returns the whole
	// object's Tag, so a limit of 0 asks only whether the object has changed.
	Get(ctx context.Context, key Key, limit int64) ([]byte, Tag, error)
	// Put writes an object whatever was there.
	Put(ctx context.Context, key Key, body []byte) error
	// Swap writes an object if the key still has the Tag old. The body must differ from every
	// earlier one. After an error other than ErrConflict, the write may have landed or may yet.
	Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error)
	// Upload publishes all of r or nothing.
	Upload(ctx context.Context, key Key, r io.Reader) error
	// Download streams an object.
	Download(ctx context.Context, key Key) (io.ReadCloser, error)
	// List returns, in order, the keys that begin with prefix and lie between after and before.
	// An empty bound is no bound.
	List(ctx context.Context, prefix, after, before Key) ([]Object, error)
	// Delete removes keys. One that is not there counts as removed.
	Delete(ctx context.Context, keys ...Key) error
	// Purge is Delete, and on a versioned bucket removes the keys' earlier versions too.
	Purge(ctx context.Context, keys ...Key) error
}

// Open returns the store at a URL without contacting it.
func Open(ctx context.Context, rawURL string) (Store, error) {
	a, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	switch a.scheme {
	case inS3:
		return openS3(ctx, a.host, asPrefix(a.path), "")
	case inGoogle:
		return &gcsStore{bucket: a.host, prefix: asPrefix(a.path)}, nil
	case inAzure:
		place, _ := azurePlaceOf(a)
		return openAzure(place)
	case inDirectory:
	}
	return dirStore(a.path), nil
}

// noPlace is ErrNoPlace with advice.
type noPlace string

func (n noPlace) Error() string      { return string(n) }
func (noPlace) Is(target error) bool { return target == ErrNoPlace }

func readLimited(r io.Reader, limit int64) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(body)) > limit {
		return nil, fmt.Errorf("%w: the limit is %s", ErrTooLarge, cluster.Size(limit))
	}
	return body, err
}
