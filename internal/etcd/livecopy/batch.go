package livecopy

import (
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// batchOps and batchBytes stay within what every version takes in one transaction.
const batchOps, batchBytes = 128, 512 << 10

// Batch gathers the writes of one transaction.
type Batch struct {
	Ops   []clientv3.Op
	bytes int64
}

// Add takes op, unless the transaction is full for a member with these limits. It always takes the first.
func (b *Batch) Add(op clientv3.Op, limits cluster.Limits) bool {
	const framing = 32
	bytes := b.bytes + int64(len(op.KeyBytes())+len(op.ValueBytes())) + framing
	if len(b.Ops) > 0 && (len(b.Ops) == batchOps || bytes > batchBytes || !limits.Fits(bytes)) {
		return false
	}
	b.Ops, b.bytes = append(b.Ops, op), bytes
	return true
}
