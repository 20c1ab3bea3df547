package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

func open(t *testing.T, url string) store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), url)
	must(t, err)
	return s
}

func on(t *testing.T, server *testenv.Server) store.Store {
	server.Setenv(t)
	return open(t, "s3://"+testenv.Bucket+"/some/prefix/")
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func TestDirectory(t *testing.T) { conformance(t, open(t, "file://"+t.TempDir())) }
func TestGofakes3(t *testing.T)  { conformance(t, on(t, testenv.S3(t))) }
func TestSeaweedFS(t *testing.T) { conformance(t, on(t, testenv.Seaweed(t))) }

// conformance holds a store to each promise of the interface.
func conformance(t *testing.T, s store.Store) {
	ctx := t.Context()
	t.Run("a missing key is not found", func(t *testing.T) {
		_, _, err := s.Get(ctx, "none", 10)
		wantErr(t, err, store.ErrNotFound)
		_, err = s.Download(ctx, "none")
		wantErr(t, err, store.ErrNotFound)
		must(t, s.Delete(ctx, "none"))
	})
	t.Run("a read is limited", func(t *testing.T) {
		must(t, s.Put(ctx, "big", []byte("12345")))
		_, _, err := s.Get(ctx, "big", 4)
		wantErr(t, err, store.ErrTooLarge)
		if body, _, err := s.Get(ctx, "big", 5); err != nil || string(body) != "12345" {
			t.Fatalf("got %q, %v", body, err)
		}
	})
	t.Run("a read past its limit has the whole object's tag", func(t *testing.T) {
		for _, body := range []string{"same start, 1", "same start, 2"} {
			must(t, s.Put(ctx, "limited", []byte(body)))
			_, whole, err := s.Get(ctx, "limited", 100)
			must(t, err)
			for _, limit := range []int64{0, 1, int64(len(body)) - 1} {
				_, tag, err := s.Get(ctx, "limited", limit)
				wantErr(t, err, store.ErrTooLarge)
				if tag != whole {
					t.Fatalf("with a limit of %d the tag is %q, want %q", limit, tag, whole)
				}
			}
		}
		_, tag, _ := s.Get(ctx, "limited", 0)
		_, err := s.Swap(ctx, "limited", []byte("short"), tag)
		must(t, err)
	})
	t.Run("a swap needs the present tag", func(t *testing.T) {
		must(t, store.Probe(ctx, s, "a"))
		first, err := s.Swap(ctx, "swap", []byte("1"), store.Absent)
		must(t, err)
		if _, read, _ := s.Get(ctx, "swap", 10); read != first {
			t.Fatalf("wrote tag %q, read %q", first, read)
		}
		must(t, s.Delete(ctx, "swap"))
		_, err = s.Swap(ctx, "swap", []byte("2"), first)
		wantErr(t, err, store.ErrConflict)
	})
	t.Run("one of several racers wins", func(t *testing.T) {
		tag := store.Absent
		for round := range 3 {
			var wins atomic.Int32
			var wg sync.WaitGroup
			for racer := range 3 {
				wg.Go(func() {
					if _, err := s.Swap(ctx, "race", fmt.Appendf(nil, "%d %d", round, racer), tag); err == nil {
						wins.Add(1)
					}
				})
			}
			wg.Wait()
			if wins.Load() != 1 {
				t.Fatalf("round %d had %d winners", round, wins.Load())
			}
			_, tag, _ = s.Get(ctx, "race", 10)
		}
	})
	t.Run("a stream is whole or absent", func(t *testing.T) {
		data := make([]byte, 20<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		for fault, after := range map[error][]byte{
			io.ErrClosedPipe: data, io.ErrUnexpectedEOF: data[:100], fmt.Errorf("the source: %w", io.EOF): data[:100],
		} {
			if s.Upload(ctx, "2026/stream", io.MultiReader(bytes.NewReader(after), iotest.ErrReader(fault))) == nil {
				t.Fatalf("a reader that failed with %q was uploaded", fault)
			}
		}
		_, err := s.Download(ctx, "2026/stream")
		wantErr(t, err, store.ErrNotFound)
		must(t, s.Upload(ctx, "2026/stream", io.MultiReader(bytes.NewReader(data))))
		r, err := s.Download(ctx, "2026/stream")
		must(t, err)
		defer r.Close()
		if back, err := io.ReadAll(r); err != nil || !bytes.Equal(back, data) {
			t.Fatalf("read back %d other bytes, %v", len(back), err)
		}
	})
	t.Run("a listing is ordered and bounded", func(t *testing.T) {
		for _, key := range []store.Key{"l/2:2/x", "l/1:1/y", "l/1:1/x", "l/3:3/x", "list"} {
			must(t, s.Put(ctx, key, []byte("abc")))
		}
		got, err := s.List(ctx, "l/", "l/1:1/x", "l/3")
		must(t, err)
		for i, o := range got {
			if time.Since(o.Modified).Abs() > time.Hour {
				t.Fatalf("%s was written at %s", o.Key, o.Modified)
			}
			got[i].Modified = time.Time{}
		}
		if want := []store.Object{{Key: "l/1:1/y", Size: 3}, {Key: "l/2:2/x", Size: 3}}; !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		must(t, s.Delete(ctx, "l/2:2/x", "l/1:1/y", "l/1:1/x", "l/3:3/x"))
		if got, err := s.List(ctx, "l/", "", ""); len(got) > 0 || err != nil {
			t.Fatalf("left %v, %v", got, err)
		}
	})
}

func TestAnErrorIsNotAbsence(t *testing.T) {
	server := testenv.S3(t)
	s := on(t, server)
	for _, missing := range []store.Store{open(t, "s3://other/x"), open(t, "file://"+filepath.Join(t.TempDir(), "unmounted"))} {
		_, _, getErr := missing.Get(t.Context(), "key", 10)
		_, listErr := missing.List(t.Context(), "", "", "")
		for _, err := range []error{getErr, listErr, missing.Put(t.Context(), "key", nil)} {
			if err == nil || errors.Is(err, store.ErrNotFound) || !strings.Contains(err.Error(), "check --store") {
				t.Errorf("%s: got %v", missing.URL(), err)
			}
		}
	}
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { testenv.Refuse(w, 403, "AccessDenied") })
	_, _, err := s.Get(t.Context(), "key", 10)
	wantErr(t, err, store.ErrDenied)

	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err = s.Get(ctx, "key", 10); err == nil || err.Error() != "read s3://pilot/some/prefix/key: no answer in time" {
		t.Errorf("a silent server gave %v", err)
	}
}

func TestASwapWhoseReplyIsLost(t *testing.T) {
	server := testenv.S3(t)
	s := on(t, server)
	var dropped atomic.Bool
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && !dropped.Swap(true) {
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
	tag, err := s.Swap(t.Context(), "record", []byte("1"), store.Absent)
	must(t, err)

	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			testenv.Refuse(w, http.StatusConflict, "ConditionalRequestConflict")
			return
		}
		next.ServeHTTP(w, r)
	})
	if _, err := s.Swap(t.Context(), "record", []byte("2"), tag); err == nil || errors.Is(err, store.ErrConflict) {
		t.Fatalf("with the key unchanged the outcome is open, but got %v", err)
	}
}

func TestProbeRefusesAStoreThatIgnoresConditions(t *testing.T) {
	for _, header := range []string{"If-Match", "If-None-Match"} {
		server := testenv.S3(t)
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			r.Header.Del(header)
			next.ServeHTTP(w, r)
		})
		wantErr(t, store.Probe(t.Context(), on(t, server), "a"), store.ErrUnconditional)
	}
}

func TestProbeDoesNotTakeAFailureForARefusal(t *testing.T) {
	server := testenv.S3(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		if reply.Code == http.StatusPreconditionFailed {
			testenv.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
			return
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
	if err := store.Probe(t.Context(), on(t, server), "a"); err == nil || !strings.Contains(err.Error(), "not answered") {
		t.Fatalf("got %v", err)
	}
}

func TestDeleteReadsErrorsPerKey(t *testing.T) {
	server := testenv.S3(t)
	server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprint(w, "<DeleteResult><Error><Key>some/prefix/b</Key><Code>AccessDenied</Code></Error></DeleteResult>")
	})
	err := on(t, server).Delete(t.Context(), "a", "b")
	wantErr(t, err, store.ErrDenied)
	if !strings.Contains(err.Error(), "prefix/b: access denied, for 1 of 2 keys") {
		t.Fatal(err)
	}
}

func TestPurgeRemovesEveryVersion(t *testing.T) {
	server := versioned(t, testenv.Seaweed(t))
	s := on(t, server)
	for _, key := range []store.Key{"v1.x", "v1.x", "v2", "v2", "v3"} {
		must(t, s.Put(t.Context(), key, []byte("x")))
	}
	must(t, s.Purge(t.Context(), "v1.x", "v3"))
	out, err := server.S3().ListObjectVersions(t.Context(),
		&s3.ListObjectVersionsInput{Bucket: new(testenv.Bucket), Prefix: new("some/")})
	must(t, err)
	if len(out.Versions) != 2 || len(out.DeleteMarkers) > 0 || *out.Versions[0].Key != "some/prefix/v2" {
		t.Fatalf("%d versions and %d markers are left, want the two of v2", len(out.Versions), len(out.DeleteMarkers))
	}
}

func TestURLs(t *testing.T) {
	testenv.S3(t).Setenv(t)
	for url, want := range map[string]string{"s3://b": "s3://b", "s3://b//p/": "s3://b/p", "file:///a/b/": "file:///a/b"} {
		if got := open(t, " "+url+"\r").URL(); got != want {
			t.Errorf("%q is spelled %q, want %q", url, got, want)
		}
	}
	for _, url := range []string{"", "/dir", "file://dir", "file:///", "s3:///p", "swift://b", "s3://id:secret@b/p", "s3://b/p?secret"} {
		if _, err := store.Open(t.Context(), url); !errors.Is(err, store.ErrBadURL) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", url, err)
		}
	}
}
