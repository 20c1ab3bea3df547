// Package disk makes changes to local files that survive a crash: whole, or not at all.
package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// WriteFile replaces path with data, mode 0600. It syncs a temporary file, renames it and syncs
// the directory, because a member that forgets its cluster could start a new one.
func WriteFile(path string, data []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Rewrite is [WriteFile] for a file that belongs to another program: it follows links, and keeps the mode and the owner.
func Rewrite(path string, data []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return write(path, func(f *os.File) error {
		owner := info.Sys().(*syscall.Stat_t)
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // if that is not permitted, the file becomes the agent's
		_, err := f.Write(data)
		return cmp.Or(err, f.Chmod(info.Mode().Perm()))
	})
}

// Write is [WriteFile] for a stream. If fill fails, path stays as it was.
func Write(path string, fill func(io.Writer) error) error {
	return write(path, func(f *os.File) error { return fill(f) })
}

// The temporary file's name begins with a dot, which also keeps kubelet from loading it.
func write(path string, fill func(*os.File) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err = fill(f); err == nil {
		err = flush(f)
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return err
	}
	return Rename(f.Name(), path)
}

// Rename moves a file or directory and syncs the directory that now holds it.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return Sync(filepath.Dir(to))
}

// Sync flushes a file, or a directory's list of names.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(flush(f), f.Close())
}

// flush writes a large file to the disk piece by piece, and then syncs it. Written all at once, it would keep the
// running etcd's own syncs waiting, on every master at the same moment.
func flush(f *os.File) error {
	const piece = 2 << 20
	info, err := f.Stat()
	for at := int64(0); err == nil && at+piece < info.Size(); at += piece {
		err = unix.SyncFileRange(int(f.Fd()), at, piece, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	}
	// The kernel reports a failed write only once, so the Sync below would succeed after such an error.
	if err != nil && !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return f.Sync()
}

// Free returns the bytes that an unprivileged process can still write on path's file system.
func Free(path string) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return int64(fs.Bavail) * fs.Bsize, nil
}

// MkdirAll makes dir and its parents, mode 0700, and syncs each directory that gains one.
func MkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return Sync(filepath.Dir(dir))
}

// SyncTree flushes dir and everything in it.
func SyncTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return Sync(path)
	})
}

var errLocked = errors.New("another process holds its lock")

// Lock takes an exclusive flock on f, which closing f releases.
func Lock(ctx context.Context, f *os.File) error {
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		if !pause.For(ctx, time.Millisecond) {
			return errLocked
		}
	}
}

// Cause returns the errno in an error, if it has one. That drops the temporary file's name, which would make the
// message differ on every try.
func Cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// ReadSmall reads a regular file of at most 1 MiB, such as people write.
func ReadSmall(path string) ([]byte, error) {
	const limit = 1 << 20
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // opening a pipe must not wait
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file: check the path", path))
	}
	raw, err := io.ReadAll(io.LimitReader(f, limit+1))
	if len(raw) > limit {
		return nil, fmt.Errorf("%s is over the limit of 1 MiB: check that it is the right file", path)
	}
	return raw, err
}

// Writable returns nil if files can be made and removed in dir. It changes nothing there.
func Writable(dir string) error {
	err := unix.Faccessat(unix.AT_FDCWD, dir, unix.W_OK, unix.AT_EACCESS)
	// Before Linux 5.8 that is answered from the mode alone, which says yes to root on a read-only mount.
	var mount unix.Statfs_t
	if err == nil && unix.Statfs(dir, &mount) == nil && mount.Flags&unix.ST_RDONLY != 0 {
		err = unix.EROFS
	}
	if err != nil {
		return fmt.Errorf("%s cannot be written (%w): let the agent's unit or pod write there", dir, err)
	}
	return nil
}
