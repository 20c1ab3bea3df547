package migrate

import (
	"context"
	"crypto/rand"
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// MarkerKey is the v3 key that records how far a conversion has come. Because it is in etcd, it is restored with the
// data. Every v3 write is conditional on it, so a deposed leader's writes fail.
//
// No v2 write can have that condition: a stalled leader may still pause or resume Calico 2, or delete
// its data. Nor can Pause's first write tell an absent marker from one that has come and gone.
const MarkerKey = "/etcd-pilot/calico-conversion"

type progress string

const (
	notBegun   progress = ""
	writing    progress = "writing"
	written    progress = "written"
	completing progress = "completing"
)

type marker struct {
	Format   int      `json:"format"`
	Progress progress `json:"progress"`
	// Write is random, so that no two markers are equal.
	Write string `json:"write"`

	revision int64
}

func (c Calico) marker(ctx context.Context) (marker, error) {
	if c.Client.V3 == nil {
		return marker{}, nil
	}
	reply, err := c.get(ctx, MarkerKey)
	if err != nil || len(reply.Kvs) == 0 {
		return marker{}, err
	}
	m, err := control.Decode[marker](reply.Kvs[0].Value)
	if err != nil {
		return marker{}, refuse("the v3 key %s: %w", MarkerKey, err)
	}
	m.revision = reply.Kvs[0].ModRevision
	return *m, nil
}

// unchanged is the condition that nobody has written the marker since it was read.
func (m marker) unchanged() []clientv3.Cmp { return unchanged(MarkerKey, m.revision) }

// advance writes a new marker in one transaction with ops, and returns it.
func (c Calico) advance(ctx context.Context, conditions []clientv3.Cmp, to progress, ops ...clientv3.Op) (m marker, err error) {
	m = marker{Format: cluster.Format, Progress: to, Write: rand.Text()}
	raw, _ := json.Marshal(m)
	m.revision, err = c.commit(ctx, conditions, append(ops, clientv3.OpPut(MarkerKey, string(raw)))...)
	return m, err
}

// end deletes the marker, unless it has changed.
func (c Calico) end(ctx context.Context, m marker) error {
	_, err := c.commit(ctx, m.unchanged(), clientv3.OpDelete(MarkerKey))
	return err
}

// nextSteps is what the operator is told once the data is converted.
func (m marker) nextSteps() string {
	if m.Progress == completing {
		return `Calico 2 is paused: finish with "etcd-pilot calico complete"`
	}
	return `Next, upgrade every calico/node and CNI plugin to Calico 3 and start its controllers, ` +
		`then run "etcd-pilot calico complete"; or go back with "etcd-pilot calico abort"`
}
