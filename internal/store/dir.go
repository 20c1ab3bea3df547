package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// dirStore keeps each key as a file. Names that begin with a dot are its working files, and are not keys.
type dirStore string

// MakeRoot creates a directory store's folder. Nothing else does, so that an unmounted volume is
// not taken for an empty store. A bucket must exist already.
func MakeRoot(s Store) error {
	if d, ok := s.(dirStore); ok {
		return os.MkdirAll(string(d), 0o700)
	}
	return nil
}

func (d dirStore) URL() string { return "file://" + string(d) }

func (d dirStore) path(key Key) string { return filepath.Join(string(d), path.Clean("/"+string(key))) }

// explain maps an error to this package's. A missing root directory is not reported as a missing key.
func (d dirStore) explain(verb string, key Key, err error) error {
	if err == nil {
		return nil
	}
	err = disk.Cause(err)
	if _, rootErr := os.Stat(string(d)); errors.Is(rootErr, fs.ErrNotExist) {
		err = noPlace(`the store's directory does not exist: check --store, or run "etcd-pilot init" for a new cluster`)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	} else if errors.Is(err, fs.ErrPermission) {
		err = ErrDenied
	}
	return fmt.Errorf("%s %s/%s: %w", verb, d.URL(), key, err)
}

func (d dirStore) Get(ctx context.Context, key Key, limit int64) ([]byte, Tag, error) {
	f, err := d.Download(ctx, key)
	if err != nil {
		return nil, Absent, err
	}
	defer f.Close()
	sum := sha256.New()
	body, err := readLimited(io.TeeReader(f, sum), limit)
	if errors.Is(err, ErrTooLarge) {
		// The tag stands for the whole file, however little of it the caller wants.
		_, restErr := io.Copy(sum, untilDone{ctx, f})
		err = cmp.Or(restErr, err)
	}
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return nil, Absent, d.explain("read", key, err)
	}
	return body, Tag(hex.EncodeToString(sum.Sum(nil))), d.explain("read", key, err)
}

// untilDone ends a long read when its context does.
type untilDone struct {
	ctx  context.Context
	from io.Reader
}

func (u untilDone) Read(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.from.Read(p)
}

func tagOf(body []byte) Tag { return Tag(fmt.Sprintf("%x", sha256.Sum256(body))) }

func (d dirStore) Put(ctx context.Context, key Key, body []byte) error {
	return d.explain("write", key, d.replace(ctx, key, body, func() error { return nil }))
}

func (d dirStore) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	tag := tagOf(body)
	err := d.replace(ctx, key, body, func() error {
		now := Absent
		present, err := os.ReadFile(d.path(key))
		if err == nil {
			now = tagOf(present)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if now != old && now != tag {
			return ErrConflict
		}
		return nil
	})
	if err != nil {
		return Absent, d.explain("write", key, err)
	}
	return tag, nil
}

func (d dirStore) Upload(ctx context.Context, key Key, r io.Reader) error {
	if _, err := os.Stat(string(d)); err != nil {
		return d.explain("write", key, err)
	}
	file := d.path(key)
	err := disk.MkdirAll(filepath.Dir(file))
	if err == nil {
		err = disk.Write(file, func(w io.Writer) error {
			_, err := io.Copy(w, r)
			return cmp.Or(err, ctx.Err())
		})
	}
	if err != nil {
		d.removeEmptyFolder(file)
	}
	return d.explain("write", key, err)
}

func (d dirStore) Download(_ context.Context, key Key) (io.ReadCloser, error) {
	f, err := os.OpenFile(d.path(key), os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a pipe must not wait
	if err != nil {
		return nil, d.explain("read", key, err)
	}
	return f, nil
}

func (d dirStore) List(_ context.Context, prefix, after, before Key) ([]Object, error) {
	if _, err := os.Stat(string(d)); err != nil {
		return nil, d.explain("list", prefix, err)
	}
	var objects []Object
	err := fs.WalkDir(os.DirFS(string(d)), path.Dir(string(prefix)), func(name string, entry fs.DirEntry, err error) error {
		key := Key(name)
		if err == nil && !entry.IsDir() && entry.Name()[0] != '.' &&
			strings.HasPrefix(name, string(prefix)) && between(key, after, before) {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				objects = append(objects, Object{key, info.Size(), info.ModTime()})
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // deleted during the walk
		}
		return err
	})
	slices.SortFunc(objects, func(a, b Object) int { return cmp.Compare(a.Key, b.Key) })
	return objects, d.explain("list", prefix, err)
}

func (d dirStore) Delete(_ context.Context, keys ...Key) error {
	for _, key := range keys {
		if err := d.explain("delete", key, os.Remove(d.path(key))); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		d.removeEmptyFolder(d.path(key))
	}
	return nil
}

func (d dirStore) Purge(ctx context.Context, keys ...Key) error { return d.Delete(ctx, keys...) }

// removeEmptyFolder removes the folder of a backup, base or command once it is empty. Folders that several
// writers share have fixed names without digits, and stay: removing one would race with a write.
func (d dirStore) removeEmptyFolder(file string) {
	if dir := filepath.Dir(file); dir != string(d) && strings.ContainsAny(filepath.Base(dir), "0123456789") {
		_ = syscall.Rmdir(dir)
	}
}
