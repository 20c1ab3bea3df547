package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

var (
	errOvertaken = errors.New("other writers kept getting ahead")
	errLocked    = errors.New("another process holds the store's .lock file: " +
		"if an agent of an earlier release is frozen, end it or let it go on")
)

// replace writes body to key if check passes, with no other Put or Swap of key landing in between.
//
// It waits for no other writer, since that one may be frozen. Instead each writer
//
//  1. writes a draft in a folder of the key's own,
//  2. removes every other draft there,
//  3. runs check, and
//  4. renames its draft to the key.
//
// Of two writers that overlap, the one whose draft came later finds the other's in step 2. Either
// that draft is removed, and its rename fails however late it comes, or it has been renamed
// already, and check sees it. A writer that has lost its draft starts again.
func (d dirStore) replace(ctx context.Context, key Key, body []byte, check func() error) error {
	waiting, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lock, err := d.shareLock(waiting)
	if err != nil {
		return err
	}
	defer lock.Close()
	file := d.path(key)
	for attempt := 1; ; attempt++ {
		// A writer that has lost already must not remove the draft of one that may win.
		if err := check(); err != nil {
			return err
		}
		if waiting.Err() != nil {
			return cmp.Or(ctx.Err(), errOvertaken)
		}
		err := replaceOnce(ctx, file, body, check)
		if err == nil {
			return nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			d.removeEmptyFolder(file)
			return err
		}
		pause.For(waiting, rand.N(time.Duration(attempt)*time.Millisecond))
	}
}

// replaceOnce fails with [fs.ErrNotExist] if its draft, or the folder for it, was removed.
func replaceOnce(ctx context.Context, file string, body []byte, check func() error) error {
	if err := disk.MkdirAll(filepath.Dir(file)); err != nil {
		return err
	}
	drafts := filepath.Join(filepath.Dir(file), "."+filepath.Base(file)+".drafts")
	if err := os.Mkdir(drafts, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// This fails while another writer has a draft in it.
	defer func() { _ = unix.Rmdir(drafts) }()
	draft, err := os.CreateTemp(drafts, ".") // no release lists a name that begins with a dot
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(body)
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := removeOthers(draft.Name()); err != nil {
		return err
	}
	if err := cmp.Or(check(), ctx.Err()); err != nil {
		return err
	}
	return disk.Rename(draft.Name(), file)
}

// removeOthers removes the files beside own.
func removeOthers(own string) error {
	files, err := os.ReadDir(filepath.Dir(own))
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Name() == filepath.Base(own) {
			continue
		}
		err := os.Remove(filepath.Join(filepath.Dir(own), file.Name()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// shareLock keeps out agents of earlier releases, which know nothing of drafts and write under an
// exclusive lock on the same file. Closing the file releases it.
func (d dirStore) shareLock(ctx context.Context) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(string(d), ".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB)
		switch {
		case err == nil:
			return f, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(err, f.Close())
		case !pause.For(ctx, time.Millisecond):
			return nil, errors.Join(errLocked, f.Close())
		}
	}
}
