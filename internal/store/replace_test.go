package store_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// freezing stops the process when it is first asked for its error. A swap asks last of all: after
// it has compared, and just before it renames.
type freezing struct {
	context.Context
	once sync.Once
}

func (f *freezing) Err() error {
	f.once.Do(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
	})
	return nil
}

func TestAFrozenWriterIsOvertakenAndItsLateWriteFails(t *testing.T) {
	const variable = "PILOT_TEST_FROZEN_WRITER"
	if url := os.Getenv(variable); url != "" {
		s := open(t, url)
		_, tag, err := s.Get(t.Context(), "pilot/record", 100)
		must(t, err)
		_, err = s.Swap(&freezing{Context: context.Background()}, "pilot/record", []byte("late"), tag)
		wantErr(t, err, store.ErrConflict)
		return
	}
	for _, verb := range []string{"swap", "put"} {
		dir, ctx := t.TempDir(), t.Context()
		s := open(t, "file://"+dir)
		tag, err := s.Swap(ctx, "pilot/record", []byte("first"), store.Absent)
		must(t, err)

		var output strings.Builder
		writer := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env, writer.Stdout = append(os.Environ(), variable+"="+s.URL()), &output
		must(t, writer.Start())
		var state syscall.WaitStatus
		_, err = syscall.Wait4(writer.Process.Pid, &state, syscall.WUNTRACED, nil)
		if err != nil || !state.Stopped() {
			t.Fatalf("the writer did not stop: %v, %v", state, err)
		}
		lock, err := os.Open(filepath.Join(dir, ".lock"))
		must(t, err)
		wantErr(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
		must(t, lock.Close())
		if keys, err := s.List(ctx, "", "", ""); len(keys) != 1 || err != nil {
			t.Fatalf("a write that has not landed is listed: %v, %v", keys, err)
		}

		if verb == "swap" {
			_, err = s.Swap(ctx, "pilot/record", []byte("second"), tag)
		} else {
			err = s.Put(ctx, "pilot/record", []byte("second"))
		}
		must(t, err)
		must(t, writer.Process.Signal(syscall.SIGCONT))
		if err := writer.Wait(); err != nil {
			t.Fatalf("after a %s, the woken writer: %v\n%s", verb, err, &output)
		}
		if body, _, err := s.Get(ctx, "pilot/record", 100); string(body) != "second" {
			t.Fatalf("after a %s the key holds %q, %v", verb, body, err)
		}
		if files, err := os.ReadDir(filepath.Join(dir, "pilot")); len(files) != 1 {
			t.Fatalf("left %v, %v", files, err)
		}
	}
}

// Earlier releases read, compare and rename under an exclusive lock, and look for no drafts.
func TestNoSwapIsLostBesideEarlierReleases(t *testing.T) {
	const rounds = 40
	dir, ctx := t.TempDir(), t.Context()
	s, file := open(t, "file://"+dir), filepath.Join(dir, "count")
	must(t, s.Put(ctx, "count", []byte("0")))
	next := func(body []byte, writer int) []byte {
		number, _, _ := strings.Cut(string(body), " ")
		n, _ := strconv.Atoi(number)
		return []byte(strconv.Itoa(n+1) + " by " + strconv.Itoa(writer))
	}
	present := func(writer int) error {
		body, tag, err := s.Get(ctx, "count", 100)
		if err == nil {
			_, err = s.Swap(ctx, "count", next(body, writer), tag)
		}
		return err
	}
	earlier := func(writer int) error {
		lock, err := os.Open(filepath.Join(dir, ".lock"))
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return err
		}
		body, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		return disk.WriteFile(file, next(body, writer))
	}
	writers := []func(int) error{present, present, present, present, earlier}
	var wg sync.WaitGroup
	for writer, add := range writers {
		wg.Go(func() {
			for done := 0; done < rounds; {
				err := add(writer)
				if err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	body, _, err := s.Get(ctx, "count", 100)
	if want := strconv.Itoa(rounds * len(writers)); !strings.HasPrefix(string(body), want+" ") {
		t.Fatalf("counted to %q, want %s: %v", body, want, err)
	}
}
