package store_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func isWrite(r *http.Request) bool { return r.Method == http.MethodPut || r.Method == http.MethodPost }

func TestGoogleAndAzure(t *testing.T) {
	for scheme, start := range testenv.Emulators {
		t.Run(scheme, func(t *testing.T) {
			server := start(t)
			server.Setenv(t)
			s := open(t, server.Store+"/some/prefix/")
			conformance(t, s)
			faults(t, server, s)
		})
	}
}

// faults holds a store to its promises while its server misbehaves.
func faults(t *testing.T, server testenv.Emulator, s store.Store) {
	ctx := t.Context()
	with := func(name string, fault testenv.Interceptor, test func(*testing.T)) {
		server.Intercept(fault)
		defer server.Intercept(nil)
		t.Run(name, test)
	}
	with("a missing bucket is not a missing key", nil, func(t *testing.T) {
		missing := open(t, server.Store+"-typo/p")
		_, _, getErr := missing.Get(ctx, "key", 10)
		_, downloadErr := missing.Download(ctx, "key")
		_, listErr := missing.List(ctx, "", "", "")
		for _, err := range []error{getErr, downloadErr, listErr, missing.Put(ctx, "key", nil), missing.Delete(ctx, "key")} {
			wantErr(t, err, store.ErrNoPlace)
		}
	})
	with("a refusal is one line", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "many\nlines", http.StatusForbidden)
	}, func(t *testing.T) {
		_, _, err := s.Get(ctx, "key", 10)
		if !errors.Is(err, store.ErrDenied) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %v", err)
		}
	})
	with("silence is no answer", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		if _, _, err := s.Get(ctx, "key", 10); err == nil || err.Error() != "read "+s.URL()+"/key: no answer in time" {
			t.Fatalf("got %v", err)
		}
	})
	var writes atomic.Int32
	with("a swap outlasts throttling and a lost reply", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !isWrite(r) {
			next.ServeHTTP(w, r)
			return
		}
		switch writes.Add(1) {
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			next.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	}, func(t *testing.T) {
		tag, err := s.Swap(ctx, "record", []byte("1"), store.Absent)
		must(t, err)
		if _, read, err := s.Get(ctx, "record", 10); read != tag || writes.Load() != 3 {
			t.Fatalf("after %d writes the tag is %q, want %q: %v", writes.Load(), read, tag, err)
		}
	})
	with("a server that ignores conditions is refused", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Expect") // Azure's SDK sends it after throttling, and the recorder would keep the 100 for the answer
		query := r.URL.Query()
		query.Del("ifGenerationMatch")
		r.URL.RawQuery = query.Encode()
		// Azure signs its conditions, so they cannot be taken out. The refusal is turned into a success instead.
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		for name, values := range reply.Header() {
			w.Header()[name] = values
		}
		if r.Header.Get("If-Match") != "" && reply.Code == http.StatusPreconditionFailed {
			w.Header().Set("ETag", `"overwritten"`)
			reply.Code = http.StatusCreated
		}
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}, func(t *testing.T) { wantErr(t, store.Probe(ctx, s, "a"), store.ErrUnconditional) })
}

func TestGooglePagesAndVersions(t *testing.T) {
	server := testenv.GCS(t, true)
	server.Setenv(t)
	s, ctx := open(t, server.Store), t.Context()
	for _, key := range []store.Key{"v1.x", "v1.x", "v2", "v2", "v3"} {
		must(t, s.Put(ctx, key, []byte("x")))
	}
	var deleted sync.Map
	server.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodDelete { // the emulator takes no notice of which generation is named
			deleted.Store(r.URL.Path+"#"+r.URL.Query().Get("generation"), true)
		} else if r.URL.Query().Get("versions") != "true" {
			r.URL.RawQuery += "&maxResults=2"
		}
		next.ServeHTTP(w, r)
	})
	if all, err := s.List(ctx, "v", "", ""); len(all) != 3 || err != nil {
		t.Fatalf("in pages of two: %v, %v", all, err)
	}
	reply, err := http.Get(server.URL + "/storage/v1/b/" + testenv.Bucket + "/o?versions=true")
	must(t, err)
	defer reply.Body.Close()
	var versions struct {
		Items []struct{ Name, Generation string }
	}
	must(t, json.NewDecoder(reply.Body).Decode(&versions))
	must(t, s.Purge(ctx, "v3", "v1.x"))
	for _, v := range versions.Items {
		_, gone := deleted.Load("/storage/v1/b/" + testenv.Bucket + "/o/" + v.Name + "#" + v.Generation)
		if gone != (v.Name != "v2") || len(versions.Items) != 5 {
			t.Errorf("of %d versions, %+v was deleted: %v", len(versions.Items), v, gone)
		}
	}
}

// Azurite keeps no versions, so this server is the test's own. It answers as Azure's reference says.
func TestAzurePagesAndVersions(t *testing.T) {
	var deleted sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.Method == http.MethodDelete {
			deleted.Store(r.URL.Path+"#"+query.Get("versionid"), true)
			w.WriteHeader(http.StatusAccepted)
			return
		}
		names, next := []string{"v1", "v2"}, "more"
		if query.Get("marker") == next {
			names, next = []string{"v3"}, ""
		}
		fmt.Fprint(w, "<EnumerationResults><Blobs>")
		for _, name := range names {
			fmt.Fprintf(w, "<Blob><Name>%s</Name><VersionId>of-%[1]s</VersionId><Properties><Content-Length>1</Content-Length>"+
				"<Last-Modified>Thu, 01 Jan 2026 00:00:00 GMT</Last-Modified></Properties></Blob>", name)
		}
		fmt.Fprintf(w, "</Blobs><NextMarker>%s</NextMarker></EnumerationResults>", next)
	}))
	defer server.Close()
	t.Setenv("AZURE_STORAGE_ACCOUNT", "")
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=tests;AccountKey=a2V5;BlobEndpoint="+server.URL+"/tests")
	must(t, open(t, "azureblob://tests/pilot").Purge(t.Context(), "v3", "v1"))
	for request, want := range map[string]bool{"v1#": true, "v1#of-v1": true, "v3#of-v3": true, "v2#": false, "v2#of-v2": false} {
		if _, sent := deleted.Load("/tests/pilot/" + request); sent != want {
			t.Errorf("%s was deleted: %v", request, sent)
		}
	}
}

func TestURLsAsKopsSpellsThem(t *testing.T) {
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=acct;AccountKey=c2VjcmV0;BlobEndpoint=http://127.0.0.1:1/acct")
	for _, c := range []struct{ account, url, want string }{
		{"", "gs://b//p/", "gs://b/p"},
		{"", "azureblob://acct/state", "azureblob://acct/state"},
		{"", "azureblob://acct/state/k8s.local/main/", "azureblob://acct/state/k8s.local/main"},
		{"acct", "azureblob://state/k8s.local/main", "azureblob://acct/state/k8s.local/main"},
		{"acct", "azureblob://acct/state/main", "azureblob://acct/state/main"},
		{"acct", "azureblob://acct/k8s.local/main", "azureblob://acct/acct/k8s.local/main"},
	} {
		t.Setenv("AZURE_STORAGE_ACCOUNT", c.account)
		if got := open(t, c.url).URL(); got != c.want || open(t, got).URL() != got {
			t.Errorf("with the account %q, %s is spelled %s, want %s", c.account, c.url, got, c.want)
		}
	}
	t.Setenv("AZURE_STORAGE_ACCOUNT", "")
	for _, url := range []string{
		"gs:///p", "gs://b:1/p", "azureblob://acct", "azureblob://state/k8s.local/main", "azureblob://a.example/state",
	} {
		wantErr(t, store.CheckURL(url), store.ErrBadURL)
	}
	if _, err := store.Open(t.Context(), "azureblob://other/state"); err == nil || strings.Contains(err.Error(), "c2VjcmV0") {
		t.Fatalf("another account's connection string gave %v", err)
	}
}
