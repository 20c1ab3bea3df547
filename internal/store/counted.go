package store

import (
	"context"
	"errors"
	"io"
)

// Counted wraps s, and calls count after every call. ErrNotFound, ErrConflict, ErrTooLarge and a cancelled
// context do not count as failures.
func Counted(s Store, count func(failed bool)) Store { return counted{s, count} }

type counted struct {
	Store
	count func(failed bool)
}

func (c counted) note(ctx context.Context, err error) error {
	answered := err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) || errors.Is(err, ErrTooLarge)
	c.count(!answered && ctx.Err() == nil)
	return err
}

func (c counted) Get(ctx context.Context, key Key, limit int64) ([]byte, Tag, error) {
	body, tag, err := c.Store.Get(ctx, key, limit)
	return body, tag, c.note(ctx, err)
}

func (c counted) Put(ctx context.Context, key Key, body []byte) error {
	return c.note(ctx, c.Store.Put(ctx, key, body))
}

func (c counted) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	tag, err := c.Store.Swap(ctx, key, body, old)
	return tag, c.note(ctx, err)
}

func (c counted) Upload(ctx context.Context, key Key, r io.Reader) error {
	return c.note(ctx, c.Store.Upload(ctx, key, r))
}

func (c counted) Download(ctx context.Context, key Key) (io.ReadCloser, error) {
	r, err := c.Store.Download(ctx, key)
	return r, c.note(ctx, err)
}

func (c counted) List(ctx context.Context, prefix, after, before Key) ([]Object, error) {
	objects, err := c.Store.List(ctx, prefix, after, before)
	return objects, c.note(ctx, err)
}

func (c counted) Delete(ctx context.Context, keys ...Key) error {
	return c.note(ctx, c.Store.Delete(ctx, keys...))
}

func (c counted) Purge(ctx context.Context, keys ...Key) error {
	return c.note(ctx, c.Store.Purge(ctx, keys...))
}
