package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	objects "github.com/etcd-pilot/etcd-pilot/internal/store"
)

// bucket is a store in memory. The agents read and write the real control files in it.
type bucket struct {
	// mu is needed since some of the code that uses a store sends two requests at once.
	mu      sync.Mutex
	objects map[objects.Key]object
	writes  int
	now     *time.Time
	// away makes every request fail.
	away bool
}

type object struct {
	body     []byte
	tag      objects.Tag
	modified time.Time
}

var errAway = errors.New(noStore.Problem)

// use runs a request, unless the bucket is away.
func (b *bucket) use(request func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.away {
		return errAway
	}
	return request()
}

func (b *bucket) write(key objects.Key, body []byte) objects.Tag {
	b.writes++
	b.objects[key] = object{body, objects.Tag(strconv.Itoa(b.writes)), *b.now}
	return b.objects[key].tag
}

func (b *bucket) has(key objects.Key) bool { return b.objects[key].tag != objects.Absent }

func (b *bucket) URL() string { return "memory://bucket" }

func (b *bucket) Get(_ context.Context, key objects.Key, limit int64) (body []byte, tag objects.Tag, err error) {
	err = b.use(func() error {
		o, ok := b.objects[key]
		tag = o.tag
		switch {
		case !ok:
			return objects.ErrNotFound
		case int64(len(o.body)) > limit:
			return objects.ErrTooLarge
		}
		body = o.body
		return nil
	})
	return body, tag, err
}

func (b *bucket) Put(_ context.Context, key objects.Key, body []byte) error {
	return b.use(func() error {
		b.write(key, body)
		return nil
	})
}

func (b *bucket) Swap(_ context.Context, key objects.Key, body []byte, old objects.Tag) (tag objects.Tag, err error) {
	err = b.use(func() error {
		if b.objects[key].tag != old {
			return objects.ErrConflict
		}
		tag = b.write(key, body)
		return nil
	})
	return tag, err
}

func (b *bucket) Upload(ctx context.Context, key objects.Key, r io.Reader) error {
	body, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return b.Put(ctx, key, body)
}

func (b *bucket) Download(ctx context.Context, key objects.Key) (io.ReadCloser, error) {
	body, _, err := b.Get(ctx, key, 1<<40)
	return io.NopCloser(bytes.NewReader(body)), err
}

func (b *bucket) List(_ context.Context, prefix, after, before objects.Key) (found []objects.Object, err error) {
	err = b.use(func() error {
		for key, o := range b.objects {
			if strings.HasPrefix(string(key), string(prefix)) && key > after && (before == "" || key < before) {
				found = append(found, objects.Object{Key: key, Size: int64(len(o.body)), Modified: o.modified})
			}
		}
		return nil
	})
	slices.SortFunc(found, func(a, b objects.Object) int { return strings.Compare(string(a.Key), string(b.Key)) })
	return found, err
}

func (b *bucket) Delete(_ context.Context, keys ...objects.Key) error {
	return b.use(func() error {
		for _, key := range keys {
			delete(b.objects, key)
		}
		return nil
	})
}

func (b *bucket) Purge(ctx context.Context, keys ...objects.Key) error { return b.Delete(ctx, keys...) }
