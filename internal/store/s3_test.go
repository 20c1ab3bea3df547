package store_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAServerThatRefusesChecksumHeaders(t *testing.T) {
	server := testenv.S3(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		for name := range r.Header {
			if strings.Contains(name, "Checksum") || name == "X-Amz-Trailer" {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprint(w, "<Error><Code>InvalidArgument</Code><Message>Unsupported checksum header</Message></Error>")
				return
			}
		}
		if r.URL.Query().Has("delete") && r.Header.Get("Content-Md5") == "" {
			testenv.Refuse(w, http.StatusBadRequest, "MissingContentMD5")
			return
		}
		next.ServeHTTP(w, r)
	})
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "")
	err := on(t, server).Upload(t.Context(), "small", strings.NewReader("x"))
	if !strings.Contains(fmt.Sprint(err), "set AWS_REQUEST_CHECKSUM_CALCULATION=when_required") {
		t.Fatalf("without the setting: %v", err)
	}
	t.Setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
	s := on(t, server)
	must(t, s.Upload(t.Context(), "small", strings.NewReader("x")))
	conformance(t, s)
}

// refusingQuotes is a server that fails every If-Match in quotes, and does something else with a bare one.
func refusingQuotes(t *testing.T, bare func(http.Header)) store.Store {
	server := testenv.S3(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if tag := r.Header.Get("If-Match"); strings.HasPrefix(tag, `"`) {
			testenv.Refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
			return
		} else if tag != "" {
			bare(r.Header)
		}
		next.ServeHTTP(w, r)
	})
	return on(t, server)
}

func TestAServerThatRefusesQuotedTags(t *testing.T) {
	conformance(t, refusingQuotes(t, func(h http.Header) { h.Set("If-Match", `"`+h.Get("If-Match")+`"`) }))
}

func TestBareTagsAreNotSentToAServerThatIgnoresThem(t *testing.T) {
	s, ctx := refusingQuotes(t, func(h http.Header) { h.Del("If-Match") }), t.Context()
	tag, err := s.Swap(ctx, "record", []byte("1"), store.Absent)
	must(t, err)
	if _, err := s.Swap(ctx, "record", []byte("2"), tag); err == nil || errors.Is(err, store.ErrConflict) {
		t.Fatalf("got %v", err)
	}
	if body, _, err := s.Get(ctx, "record", 10); string(body) != "1" {
		t.Fatalf("the key holds %q, %v", body, err)
	}
}

func TestAWrongRegionIsNamed(t *testing.T) {
	server := testenv.S3(t)
	s := on(t, server)
	const cure = "the bucket is in the region eu-west-1, not us-east-1: set AWS_REGION=eu-west-1"
	for _, c := range []struct {
		status                      int
		header, code, message, want string
	}{
		{301, "eu-west-1", "PermanentRedirect", "Use the specified endpoint", cure},
		{400, "", "AuthorizationHeaderMalformed", "the region 'us-east-1' is wrong; expecting 'eu-west-1'", cure},
		{301, "", "PermanentRedirect", "", "get-bucket-location --bucket pilot"},
		{400, "us-east-1", "InvalidRequest", "something else", "HTTP 400 InvalidRequest: something else"},
	} {
		server.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("X-Amz-Bucket-Region", c.header)
			w.WriteHeader(c.status)
			fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", c.code, c.message)
		})
		_, _, getErr := s.Get(t.Context(), "key", 10)
		for _, err := range []error{getErr, s.Upload(t.Context(), "key", strings.NewReader("x"))} {
			if !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		}
	}
}

func TestAHungRequestIsSentAgain(t *testing.T) {
	server, ctx := testenv.S3(t), t.Context()
	s := on(t, server)
	must(t, s.Put(ctx, "get", []byte("x")))
	must(t, s.Put(ctx, "slow", []byte("x")))
	var seen sync.Map
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		_, again := seen.LoadOrStore(r.Method+r.URL.String(), true)
		switch {
		case strings.HasSuffix(r.URL.Path, "slow"):
			time.Sleep(3500 * time.Millisecond) // every time, and longer than a first attempt may take
		case !again && (!strings.HasSuffix(r.URL.Path, "parts") || r.URL.Query().Get("partNumber") == "2"):
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			return
		}
		next.ServeHTTP(w, r)
	})
	var wg sync.WaitGroup
	for name, call := range map[string]func() error{
		"get":    func() error { _, _, err := s.Get(ctx, "get", 10); return err },
		"slow":   func() error { _, _, err := s.Get(ctx, "slow", 10); return err },
		"swap":   func() error { _, err := s.Swap(ctx, "swap", []byte("x"), store.Absent); return err },
		"list":   func() error { _, err := s.List(ctx, "", "", ""); return err },
		"upload": func() error { return s.Upload(ctx, "upload", strings.NewReader("x")) },
		"parts":  func() error { return s.Upload(ctx, "parts", bytes.NewReader(make([]byte, 5<<20+1))) },
	} {
		wg.Go(func() {
			if err := call(); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	wg.Wait()
}

func versioned(t *testing.T, server *testenv.Server) *testenv.Server {
	setVersioning(t, server, types.BucketVersioningStatusEnabled)
	return server
}

func setVersioning(t *testing.T, server *testenv.Server, to types.BucketVersioningStatus) {
	_, err := server.S3().PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: new(testenv.Bucket), VersioningConfiguration: &types.VersioningConfiguration{Status: to},
	})
	must(t, err)
}

func TestAVersionedBucket(t *testing.T) {
	server, ctx := versioned(t, testenv.Seaweed(t)), t.Context()
	s := on(t, server)
	// write returns how many versions the key then has.
	write := func(t *testing.T, key store.Key, times int) int {
		for i := range times {
			must(t, s.Put(ctx, key, fmt.Append(nil, i)))
		}
		if body, _, err := s.Get(ctx, key, 10); string(body) != fmt.Sprint(times-1) {
			t.Fatalf("%s holds %q, %v", key, body, err)
		}
		out, err := server.S3().ListObjectVersions(ctx, &s3.ListObjectVersionsInput{
			Bucket: new(testenv.Bucket), Prefix: new("some/prefix/" + string(key)),
		})
		must(t, err)
		return len(out.Versions) + len(out.DeleteMarkers)
	}
	t.Run("keeps one version of the status, and all of other keys", func(t *testing.T) {
		if status, other := write(t, store.StatusKey, 5), write(t, "other", 5); status != 1 || other != 5 {
			t.Fatalf("%d versions of the status, %d of another key", status, other)
		}
	})
	t.Run("is purged from the first key on", func(t *testing.T) {
		write(t, "j/15.zst", 2)
		write(t, "j/20.zst", 2)
		var marker atomic.Value
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Query().Has("versions") {
				marker.Store(r.URL.Query().Get("key-marker"))
			}
			next.ServeHTTP(w, r)
		})
		must(t, s.Purge(ctx, "j/15.zst", "j/20.zst"))
		if from := marker.Load().(string); from < "some/prefix/j/15" {
			t.Errorf("versions were listed from %q", from)
		}
		if left := write(t, "j/15.zst", 1) + write(t, "j/20.zst", 1) - 2; left != 0 {
			t.Errorf("%d versions were left", left)
		}
	})
	t.Run("keeps its status with versioning suspended", func(t *testing.T) {
		setVersioning(t, server, types.BucketVersioningStatusSuspended)
		write(t, store.StatusKey, 3)
	})
	t.Run("is not asked again after it has denied", func(t *testing.T) {
		setVersioning(t, server, types.BucketVersioningStatusEnabled)
		var asked atomic.Int32
		server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Query().Has("delete") {
				asked.Add(1)
				testenv.Refuse(w, http.StatusForbidden, "AccessDenied")
				return
			}
			next.ServeHTTP(w, r)
		})
		write(t, store.StatusKey, 4)
		if asked.Load() != 1 {
			t.Fatalf("asked %d times", asked.Load())
		}
	})
}

func TestLifecycleRulesAreMerged(t *testing.T) {
	server, ctx := testenv.MotoS3(t), t.Context()
	server.Setenv(t)
	main, events := open(t, "s3://pilot/etcd/main"), open(t, "s3://pilot/etcd/events")
	read := func() []types.LifecycleRule {
		out, err := server.S3().GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: new(testenv.Bucket)})
		must(t, err)
		return out.Rules
	}
	merge := func(s store.Store, dryRun bool) store.Lifecycle {
		report, err := store.MergeLifecycle(ctx, s, dryRun)
		must(t, err)
		return report
	}
	raw, err := os.ReadFile(filepath.Join(testenv.Root(), "images", "bucket-lifecycle.json"))
	must(t, err)
	var file types.BucketLifecycleConfiguration
	must(t, json.Unmarshal(bytes.ReplaceAll(raw, []byte("PREFIX"), []byte("etcd/main")), &file))

	merge(main, false)
	first := read()
	for i := range first {
		id, _, _ := strings.Cut(*first[i].ID, " (")
		first[i].ID = &id
	}
	if !reflect.DeepEqual(first, file.Rules) {
		t.Fatalf("a bucket without rules was given others than the file's: %+v", first)
	}

	expiring := func(id, prefix string) types.LifecycleRule {
		return types.LifecycleRule{
			ID: &id, Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{Prefix: &prefix},
			Expiration: &types.LifecycleExpiration{Days: new(int32(30))},
		}
	}
	older := expiring("older form", "tmp/")
	older.Filter, older.Prefix = nil, new("tmp/") //nolint:staticcheck // as older buckets have it
	file.Rules = append([]types.LifecycleRule{expiring("logs", "logs/"), expiring("wide", "etcd/"), older}, file.Rules...)
	_, err = server.S3().PutBucketLifecycleConfiguration(ctx, &s3.PutBucketLifecycleConfigurationInput{
		Bucket: new(testenv.Bucket), LifecycleConfiguration: &file,
	})
	must(t, err)
	before := read()
	report := merge(main, true)
	if !slices.Equal(report.Kept, []string{"logs", "wide", "older form"}) || !slices.Equal(report.Harmful, []string{"wide"}) {
		t.Errorf("got %+v", report)
	}
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet {
			testenv.Refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		next.ServeHTTP(w, r)
	})
	_, err = store.MergeLifecycle(ctx, main, false)
	wantErr(t, err, store.ErrDenied)
	server.Intercept(nil)
	if !reflect.DeepEqual(read(), before) {
		t.Fatal("a dry run, or a merge that could not read the rules, changed them")
	}

	for _, s := range []store.Store{main, events, main} {
		merge(s, false)
	}
	after, ids := read(), map[string]bool{}
	for _, rule := range after {
		ids[*rule.ID] = true
	}
	theirs := []types.LifecycleRule{before[0], before[1], expiring("older form", "tmp/")}
	if len(after) != 9 || len(ids) != 9 || !reflect.DeepEqual(after[:3], theirs) {
		t.Fatalf("want the bucket's three rules and three for each store, got %v", ids)
	}
}
