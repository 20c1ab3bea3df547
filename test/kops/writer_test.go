package kops

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// writer puts a new key every few milliseconds, through each master in turn.
type writer struct {
	*etcdCluster
	http *http.Client
	stop func()

	mu           sync.Mutex // guards the rest
	through      []*master
	acknowledged []string
	last         time.Time
	gap          time.Duration
}

// startWriter returns once every master has taken a write.
func (c *etcdCluster) startWriter() *writer {
	transport := &http.Transport{}
	if c.TLS != nil {
		transport.TLSClientConfig = c.TLS.Clone()
		transport.TLSClientConfig.ServerName = "127.0.0.1" // as for kube-apiserver
	}
	w := &writer{etcdCluster: c, http: &http.Client{Transport: transport}}
	for _, zone := range slices.Sorted(maps.Keys(c.masters)) {
		w.join(c.masters[zone])
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; pause.For(ctx, 25*time.Millisecond); i++ {
			w.write(i)
		}
	})
	w.stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(w.stop)
	return w
}

type pair struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
}

func (w *writer) call(m *master, path string, request pair, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	body, _ := json.Marshal(request)
	url := fmt.Sprintf("%s://%s:%d%s", w.scheme(), m.address, w.client, path)
	post, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	response, err := w.http.Do(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, err
}

func (w *writer) write(i int) {
	w.mu.Lock()
	through := slices.Clone(w.through)
	w.mu.Unlock()
	if len(through) == 0 {
		return
	}
	key := fmt.Sprintf("/registry/%07d", i)
	if _, err := w.call(through[i%len(through)], "/v3/kv/put", pair{Key: []byte(key), Value: []byte(key)}, time.Second); err != nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.last.IsZero() {
		w.gap = max(w.gap, time.Since(w.last))
	}
	w.acknowledged, w.last = append(w.acknowledged, key), time.Now()
}

// join waits until a master takes a write, and then uses it too.
func (w *writer) join(m *master) {
	w.t.Helper()
	w.eventually(func() error {
		_, err := w.call(m, "/v3/kv/put", pair{Key: []byte("/joined")}, 5*time.Second)
		return err
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.through = append(w.through, m)
}

func (w *writer) leave(m *master) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.through = slices.DeleteFunc(w.through, func(other *master) bool { return other == m })
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

func (w *writer) awaitWrites() {
	w.t.Helper()
	enough := w.count() + 5
	w.eventually(func() error {
		if w.count() < enough {
			return errors.New(w.key + " takes no writes")
		}
		return nil
	})
}

// finish stops the writing, and looks for every acknowledged write on every master.
func (w *writer) finish() {
	w.t.Helper()
	w.awaitWrites()
	w.stop()
	for _, m := range w.through {
		var reply struct{ KVs []pair }
		w.eventually(func() error {
			body, err := w.call(m, "/v3/kv/range", pair{Key: []byte("/registry/"), RangeEnd: []byte("/registry0")}, limit)
			return errors.Join(err, json.Unmarshal(body, &reply))
		})
		has := map[string]string{}
		for _, kv := range reply.KVs {
			has[string(kv.Key)] = string(kv.Value)
		}
		for _, key := range w.acknowledged {
			if has[key] != key {
				w.t.Fatalf("%s on %s has lost %s", w.key, m.namespace, key)
			}
		}
	}
	w.t.Logf("%s: %d acknowledged writes; the longest gap was %s", w.key, len(w.acknowledged), w.gap.Round(time.Millisecond))
}
