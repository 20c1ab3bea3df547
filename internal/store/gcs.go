package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/auth"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	storage "google.golang.org/api/storage/v1"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// gcsStore is a prefix in a bucket of Google Cloud Storage. An object's Tag is its generation.
type gcsStore struct {
	bucket string
	prefix string // empty, or ends in "/"

	mu     sync.Mutex // guards client
	client *storage.ObjectsService
}

var errNoGoogleCredentials = errors.New("no Google credentials were found: " +
	"give the machine a service account, or set GOOGLE_APPLICATION_CREDENTIALS")

// objects makes the client when it is first needed. The search for credentials may ask the metadata server,
// and an agent must be able to start etcd while that is away.
func (s *gcsStore) objects() (*storage.ObjectsService, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return s.client, nil
	}
	options := []option.ClientOption{option.WithScopes(storage.DevstorageReadWriteScope), option.WithTelemetryDisabled()}
	if host := os.Getenv("STORAGE_EMULATOR_HOST"); host != "" { // as in Google's other clients
		if !strings.Contains(host, "://") {
			host = "http://" + host
		}
		options = append(options, option.WithEndpoint(strings.TrimSuffix(host, "/")+"/storage/v1/"), option.WithoutAuthentication())
	}
	service, err := storage.NewService(context.Background(), options...) // it keeps the context, for renewing its token
	if err != nil {
		return nil, errNoGoogleCredentials
	}
	s.client = service.Objects
	return s.client, nil
}

func (s *gcsStore) URL() string { return strings.TrimSuffix("gs://"+s.bucket+"/"+s.prefix, "/") }

func (s *gcsStore) name(key Key) string { return s.prefix + string(key) }

func (s *gcsStore) key(o *storage.Object) Key { return Key(strings.TrimPrefix(o.Name, s.prefix)) }

// call makes a small request that carries so many bytes, with the retries that this SDK leaves to its user.
// Google answers 429 to writes of one object that keep coming more often than once a second.
func (s *gcsStore) call(ctx context.Context, bytes int, attempt func(context.Context, *storage.ObjectsService) error) error {
	const mostAttempts = 6
	objects, err := s.objects()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for n, limit := 1, attemptTime(bytes); ; n, limit = n+1, 4*limit {
		trying, stop := context.WithTimeout(ctx, limit)
		err := attempt(trying, objects)
		stop()
		wait := 50 * time.Millisecond << n
		if !mayPass(err) || n == mostAttempts || !pause.For(ctx, wait/2+rand.N(wait)) {
			return err
		}
	}
}

func mayPass(err error) bool {
	status := googleStatus(err)
	_, unanswered := errors.AsType[*url.Error](err)
	return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || status >= http.StatusInternalServerError ||
		unanswered || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.ErrUnexpectedEOF)
}

func googleStatus(err error) int {
	if answer, ok := errors.AsType[*googleapi.Error](err); ok {
		return answer.Code
	}
	return 0
}

func (s *gcsStore) explain(verb string, key Key, err error) error {
	_, noToken := errors.AsType[*auth.Error](err)
	switch status := googleStatus(err); {
	case err == nil:
		return nil
	case noToken:
		err = fmt.Errorf("%w: Google gave no token for these credentials", ErrDenied)
	case status == http.StatusNotFound: // a missing object has become ErrNotFound by now
		err = noPlace("the bucket does not exist: check --store")
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		err = fmt.Errorf("%w (HTTP %d): check the credentials, their roles on the bucket, and the machine's access scopes", ErrDenied, status)
	case status != 0:
		err = fmt.Errorf("HTTP %d %s", status, http.StatusText(status))
	default:
		err = briefly(err)
	}
	return fmt.Errorf("%s %s/%s: %w", verb, s.URL(), key, err)
}

// absence turns a 404 into ErrNotFound if the bucket exists. Only the wording tells the two apart, so
// for any other wording it asks for a listing.
func (s *gcsStore) absence(ctx context.Context, key Key, err error) error {
	answer, ok := errors.AsType[*googleapi.Error](err)
	if !ok || answer.Code != http.StatusNotFound {
		return err
	}
	if strings.Contains(answer.Body, "No such object") {
		return ErrNotFound
	}
	err = s.call(ctx, 0, func(ctx context.Context, objects *storage.ObjectsService) error {
		_, err := objects.List(s.bucket).Prefix(s.name(key)).MaxResults(1).Context(ctx).Do()
		return err
	})
	if err != nil {
		return err
	}
	return ErrNotFound
}

func (s *gcsStore) Get(ctx context.Context, key Key, limit int64) (body []byte, tag Tag, err error) {
	err = s.call(ctx, 0, func(ctx context.Context, objects *storage.ObjectsService) error {
		reply, err := objects.Get(s.bucket, s.name(key)).Context(ctx).Download()
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		tag = Tag(reply.Header.Get("X-Goog-Generation"))
		if tag == Absent {
			return errors.New("the server did not say which generation it sent")
		}
		body, err = readLimited(reply.Body, limit)
		return err
	})
	if err != nil && !errors.Is(err, ErrTooLarge) {
		return nil, Absent, s.explain("read", key, s.absence(ctx, key, err))
	}
	return body, tag, s.explain("read", key, err)
}

var octets = googleapi.ContentType("application/octet-stream")

// put writes only if the object has the given generation, or unconditionally if that is nil. Generation 0 means that it
// must not exist.
func (s *gcsStore) put(ctx context.Context, key Key, body []byte, generation *int64) (tag Tag, err error) {
	err = s.call(ctx, len(body), func(ctx context.Context, objects *storage.ObjectsService) error {
		insert := objects.Insert(s.bucket, &storage.Object{Name: s.name(key)}).Media(bytes.NewReader(body), octets, googleapi.ChunkSize(0))
		if generation != nil {
			insert = insert.IfGenerationMatch(*generation)
		}
		written, err := insert.Context(ctx).Do()
		if err == nil {
			tag = Tag(strconv.FormatInt(written.Generation, 10))
		}
		return err
	})
	return tag, err
}

func (s *gcsStore) Put(ctx context.Context, key Key, body []byte) error {
	_, err := s.put(ctx, key, body, nil)
	return s.explain("write", key, err)
}

func (s *gcsStore) Swap(ctx context.Context, key Key, body []byte, old Tag) (Tag, error) {
	generation, err := strconv.ParseInt(string(old), 10, 64)
	if old != Absent && (err != nil || generation <= 0) {
		return Absent, s.explain("write", key, ErrConflict) // no object here has had such a tag
	}
	tag, err := s.put(ctx, key, body, &generation)
	if err != nil {
		tag, err = failedSwap{key, body, old, googleStatus(err), err}.settle(ctx, s)
	}
	return tag, s.explain("write", key, err)
}

func (s *gcsStore) Upload(ctx context.Context, key Key, r io.Reader) error {
	const chunkBytes = 4 << 20 // each upload holds one in memory
	objects, err := s.objects()
	if err != nil {
		return s.explain("write", key, err)
	}
	return s.explain("write", key, uploadWhole(ctx, r, func(ctx context.Context, r io.Reader) error {
		insert := objects.Insert(s.bucket, &storage.Object{Name: s.name(key)}).Media(r, octets, googleapi.ChunkSize(chunkBytes))
		_, err := insert.WithRetry(nil, nil).Context(ctx).Do()
		return err
	}))
}

func (s *gcsStore) Download(parent context.Context, key Key) (io.ReadCloser, error) {
	ctx, watched := watch(parent)
	var reply *http.Response
	// The request runs under the stream's context, since its body outlives the attempt.
	err := s.call(ctx, 0, func(_ context.Context, objects *storage.ObjectsService) (err error) {
		reply, err = objects.Get(s.bucket, s.name(key)).Context(ctx).Download() //nolint:bodyclose // the caller closes it
		return err
	})
	if err != nil {
		defer watched.stop()
		return nil, s.explain("read", key, s.absence(parent, key, watched.explainStall(err)))
	}
	watched.from = reply.Body
	return download{watched, reply.Body, func(err error) error { return s.explain("read", key, err) }}, nil
}

// list returns the objects from one key on, and before another. An empty bound is no bound.
func (s *gcsStore) list(ctx context.Context, prefix, from, before Key, versions bool) (found []*storage.Object, err error) {
	for token, more := "", true; more && err == nil; more = token != "" {
		err = s.call(ctx, 0, func(ctx context.Context, objects *storage.ObjectsService) error {
			list := objects.List(s.bucket).Prefix(s.name(prefix)).Versions(versions).
				Fields("nextPageToken", "items(name,size,timeCreated,generation)")
			if token != "" {
				list = list.PageToken(token)
			}
			if from != "" {
				list = list.StartOffset(s.name(from))
			}
			if before != "" {
				list = list.EndOffset(s.name(before))
			}
			page, err := list.Context(ctx).Do()
			if err == nil {
				found, token = append(found, page.Items...), page.NextPageToken
			}
			return err
		})
	}
	return found, err
}

func (s *gcsStore) List(ctx context.Context, prefix, after, before Key) ([]Object, error) {
	found, err := s.list(ctx, prefix, after, before, false)
	if err != nil {
		return nil, s.explain("list", prefix, err)
	}
	var objects []Object
	for _, o := range found {
		if between(s.key(o), after, before) {
			written, _ := time.Parse(time.RFC3339Nano, o.TimeCreated)
			objects = append(objects, Object{s.key(o), int64(o.Size), written})
		}
	}
	return objects, nil
}

// delete removes one generation of a key, or with 0 the present one.
func (s *gcsStore) delete(ctx context.Context, key Key, generation int64) error {
	err := s.call(ctx, 0, func(ctx context.Context, objects *storage.ObjectsService) error {
		remove := objects.Delete(s.bucket, s.name(key))
		if generation != 0 {
			remove = remove.Generation(generation)
		}
		return remove.Context(ctx).Do()
	})
	err = s.absence(ctx, key, err)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return s.explain("delete", key, err)
}

func (s *gcsStore) Delete(ctx context.Context, keys ...Key) error {
	return forEach(ctx, keys, func(ctx context.Context, key Key) error { return s.delete(ctx, key, 0) })
}

func (s *gcsStore) Purge(ctx context.Context, keys ...Key) error {
	if len(keys) == 0 {
		return nil
	}
	keys = slices.Sorted(slices.Values(keys))
	first, last := keys[0], keys[len(keys)-1]
	versions, err := s.list(ctx, commonPrefix(first, last), first, last+"!", true)
	if err != nil {
		return s.explain("list the versions of", first, err)
	}
	versions = slices.DeleteFunc(versions, func(o *storage.Object) bool {
		_, wanted := slices.BinarySearch(keys, s.key(o))
		return !wanted
	})
	return forEach(ctx, versions, func(ctx context.Context, o *storage.Object) error { return s.delete(ctx, s.key(o), o.Generation) })
}
