package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const largestObject = 64 << 20

// bucket is a cluster's store, and the proxy through which its agents reach it.
type bucket struct {
	server *testenv.Server
	store  store.Store
	// prefix is what a request's path has before the key.
	prefix string
	// outage makes the proxy refuse the agents' requests.
	outage atomic.Bool
	// serving is held for reading during each request of an agent.
	serving sync.RWMutex
	// observer sees each request of an agent once it is carried out, and before it is answered.
	observer atomic.Pointer[func(request)]
}

// request is what an agent asked of the store.
type request struct {
	from  netip.Addr
	key   store.Key
	write bool
}

// objects is a copy of a store.
type objects map[store.Key][]byte

// newCluster starts an S3 server, and makes a cluster on it that has no agents yet.
func newCluster(dir string) (*bucket, *rig.Cluster, error) {
	server, err := testenv.StartS3(bridge)
	if err != nil {
		return nil, nil, err
	}
	for _, pair := range server.Env() {
		name, value, _ := strings.Cut(pair, "=")
		_ = os.Setenv(name, value) // it fails only for a malformed name
	}
	b := &bucket{server: server}
	c, err := rig.New(rig.Options{Dir: dir, S3: server})
	if err == nil {
		b.prefix = strings.TrimPrefix(c.Store, "s3:/") + "/"
		b.store, err = store.Open(context.Background(), c.Store)
	}
	if err != nil {
		server.Close()
		return nil, nil, err
	}
	server.Intercept(b.serve)
	return b, c, nil
}

func (b *bucket) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	from := netip.MustParseAddrPort(r.RemoteAddr).Addr()
	if from.String() == bridge { // this program, or a command
		next.ServeHTTP(w, r)
		return
	}
	if b.outage.Load() {
		testenv.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
		return
	}
	b.serving.RLock()
	defer b.serving.RUnlock()
	next.ServeHTTP(w, r)
	if observe := b.observer.Load(); observe != nil {
		write := r.Method != http.MethodGet && r.Method != http.MethodHead
		(*observe)(request{from, store.Key(strings.TrimPrefix(r.URL.Path, b.prefix)), write})
	}
}

// observe shows f the agents' requests until stop is called.
func (b *bucket) observe(f func(request)) (stop func()) {
	b.observer.Store(&f)
	return func() { b.observer.Store(nil) }
}

func (b *bucket) get(key store.Key) ([]byte, error) {
	body, _, err := b.store.Get(context.Background(), key, largestObject)
	return body, err
}

func (b *bucket) put(key store.Key, body []byte) error {
	return b.store.Put(context.Background(), key, body)
}

func (b *bucket) keys() (keys []store.Key, err error) {
	listed, err := b.store.List(context.Background(), "", "", "")
	for _, o := range listed {
		keys = append(keys, o.Key)
	}
	return keys, err
}

// copy returns every object as of one moment.
func (b *bucket) copy() (objects, error) {
	b.serving.Lock()
	defer b.serving.Unlock()
	keys, err := b.keys()
	if err != nil {
		return nil, err
	}
	all := objects{}
	for _, key := range keys {
		if all[key], err = b.get(key); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// putBack writes a copy over the store while no agent can see it. With removeNewer, it also deletes the objects that
// the copy lacks.
func (b *bucket) putBack(old objects, removeNewer bool) error {
	b.serving.Lock()
	defer b.serving.Unlock()
	keys, err := b.keys()
	for _, key := range keys {
		if _, kept := old[key]; removeNewer && !kept {
			err = errors.Join(err, b.store.Delete(context.Background(), key))
		}
	}
	for key, body := range old {
		err = errors.Join(err, b.put(key, body))
	}
	return err
}

// save writes every object to a directory.
func (b *bucket) save(dir string) error {
	all, err := b.copy()
	for key, body := range all {
		file := filepath.Join(dir, string(key))
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, body, 0o600))
	}
	return err
}

// checkStored fails unless a segment or a backup has a revision. It ignores the objects in earlier, which may have
// had the same revision before the disks were rewound.
func (b *bucket) checkStored(revision int64, earlier []store.Key) error {
	keys, err := b.keys()
	if err != nil {
		return err
	}
	for _, key := range slices.DeleteFunc(keys, func(key store.Key) bool { return slices.Contains(earlier, key) }) {
		if s, ok := parseSegment(key); ok && s.to >= revision {
			return nil
		}
		if folder, file := path.Split(string(key)); file == "_etcd_backup.meta" {
			var backup cluster.Backup
			body, err := b.get(store.Key(folder + "_pilot.json"))
			if err == nil && json.Unmarshal(body, &backup) == nil && backup.Revision >= revision {
				return nil
			}
		}
	}
	return fmt.Errorf("no segment or backup in the store has revision %d", revision)
}
