package rig

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// WriterPrefix holds the keys that a Writer writes.
const WriterPrefix = "/registry/writer/"

// Writer is a client that writes a new key every few milliseconds, to whichever master answers.
// One that begins on the v2 API changes to v3 once a server rejects it, as a restarted apiserver would.
type Writer struct {
	cluster *Cluster
	v2      []*etcd.Client
	v3      *clientv3.Client
	stop    atomic.Bool
	acks    atomic.Int64
	done    sync.WaitGroup
	result  Writes
}

// Writes is what a Writer saw.
type Writes struct {
	Acknowledged Data
	Failed       int
	// Gap is the longest time between two acknowledgements. SwitchGap is the time between the last one of one generation
	// and the first of the next.
	Gap, SwitchGap time.Duration
}

// Write starts a Writer with a timeout for each attempt.
func (c *Cluster) Write(api cluster.API, timeout time.Duration) (w *Writer, err error) {
	w = &Writer{cluster: c, result: Writes{Acknowledged: Data{}}}
	for _, a := range c.Agents {
		w.v2 = append(w.v2, a.V2())
	}
	if api == cluster.V3 {
		if w.v3, err = c.V3(); err != nil {
			return nil, err
		}
	}
	w.done.Go(func() { w.run(timeout) })
	return w, w.Await()
}

func (w *Writer) run(timeout time.Duration) {
	var last time.Time
	var lastBy uint64
	prefix := WriterPrefix + rand.Text()[:6]
	for i := 0; !w.stop.Load(); i++ {
		key, value := fmt.Sprintf("%s-%07d", prefix, i), fmt.Sprint(i)
		by, err := w.put(key, value, timeout)
		if err != nil {
			w.result.Failed++
			time.Sleep(time.Millisecond)
			continue
		}
		if gap := time.Since(last); !last.IsZero() {
			w.result.Gap = max(w.result.Gap, gap)
			if by != lastBy {
				w.result.SwitchGap = gap
			}
		}
		last, lastBy, w.result.Acknowledged[key] = time.Now(), by, value
		w.acks.Add(1)
		time.Sleep(3 * time.Millisecond)
	}
}

// put returns the ID of the cluster that answered, which is zero on the v2 API.
func (w *Writer) put(key, value string, timeout time.Duration) (by uint64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if w.v3 != nil {
		reply, err := w.v3.Put(ctx, key, value)
		if err != nil {
			return 0, err
		}
		return reply.Header.ClusterId, nil
	}
	if err = w.v2[0].PutV2(ctx, key, value, false, 0); err == nil {
		return 0, nil
	}
	w.v2 = append(w.v2[1:], w.v2[0])
	if RejectsV2(err) {
		w.v3, _ = w.cluster.V3()
	}
	return 0, err
}

// RejectsV2 reports whether a v2 request failed because the cluster has moved to v3: it met the guard key, or a server
// without the v2 API.
func RejectsV2(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "Not a directory") || strings.Contains(err.Error(), "404"))
}

// Await returns once a few more writes have been acknowledged.
func (w *Writer) Await() error {
	enough, deadline := w.acks.Load()+5, time.Now().Add(time.Minute)
	for ; w.acks.Load() < enough; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("no write was acknowledged for a minute, after %d that were", w.acks.Load())
		}
	}
	return nil
}

// Count returns how many writes have been acknowledged so far.
func (w *Writer) Count() int64 { return w.acks.Load() }

// Stop ends the writing. Calling it again returns the same result.
func (w *Writer) Stop() Writes {
	w.stop.Store(true)
	w.done.Wait()
	for _, client := range w.v2 {
		client.Close()
	}
	if w.v3 != nil {
		_ = w.v3.Close()
	}
	return w.result
}
