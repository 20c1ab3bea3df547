package livecopy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
)

func differs(path, how string) error {
	return fmt.Errorf("%w: %s %s", etcdv2.ErrMismatch, cluster.Quote(path), how)
}

func overdue(n etcdv2.Node) bool { return !n.Ends.IsZero() && n.Ends.Before(time.Now()) }

// check compares one key. A key whose time is up may have expired on one side before the other.
func (c *Copy) check(path string, got *mvccpb.KeyValue) error {
	switch want, ok := c.wanted(path); {
	case got == nil && ok && !overdue(want):
		return differs(path, "is missing from the standby")
	case got == nil:
		return nil
	case !ok:
		return differs(path, "is only on the standby")
	case string(got.Value) != want.Value:
		return differs(path, "has another value on the standby")
	case (got.Lease == 0) != want.Ends.IsZero():
		return differs(path, "expires on one side only")
	}
	return nil
}

func (c *Copy) compareSome(ctx context.Context, to *etcd.Client, paths []string) error {
	ops := make([]clientv3.Op, len(paths))
	for i, path := range paths {
		ops[i] = clientv3.OpGet(path)
	}
	reply, err := to.V3.Txn(ctx).Then(ops...).Commit()
	if err != nil {
		return fmt.Errorf("read back from the standby: %w", err)
	}
	for i, path := range paths {
		var got *mvccpb.KeyValue
		if kvs := reply.Responses[i].GetResponseRange().GetKvs(); len(kvs) > 0 {
			got = kvs[0]
		}
		if err := c.check(path, got); err != nil {
			return err
		}
	}
	return nil
}

type sized struct {
	path  string
	bytes int
}

// compareAll reads the standby in ranges, whose bounds it takes from the original's keys. Together they cover every
// possible key. Paging with a limit instead would make old versions walk their whole index for each page.
func (c *Copy) compareAll(ctx context.Context, to *etcd.Client) error {
	const pageKeys, pageBytes = 1000, 4 << 20
	var moving []sized
	for n := range c.from.Nodes() {
		if etcdv2.Moves(n, c.target.Keep) {
			moving = append(moving, sized{n.Path, len(n.Value)})
		} else if err := c.compareKept(ctx, to, n); err != nil {
			return err
		}
	}
	slices.SortFunc(moving, func(a, b sized) int { return strings.Compare(a.path, b.path) })
	const unbounded = "\x00"
	for from := unbounded; ; {
		n, end := 0, unbounded
		for size := 0; n < min(len(moving), pageKeys) && size < pageBytes; n++ {
			size += moving[n].bytes
		}
		if n < len(moving) {
			end = moving[n].path
		}
		if err := c.comparePage(ctx, to, from, end, moving[:n]); err != nil || end == unbounded {
			return err
		}
		from, moving = end, moving[n:]
	}
}

func (c *Copy) comparePage(ctx context.Context, to *etcd.Client, from, end string, want []sized) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	page, err := to.V3.Get(ctx, from, clientv3.WithRange(end))
	if err != nil {
		return fmt.Errorf("read back from the standby: %w", err)
	}
	got := map[string]*mvccpb.KeyValue{}
	for _, n := range want {
		got[n.path] = nil
	}
	for _, kv := range page.Kvs {
		got[string(kv.Key)] = kv
	}
	for path, kv := range got {
		if err := c.check(path, kv); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copy) compareKept(ctx context.Context, to *etcd.Client, n etcdv2.Node) error {
	if _, kept := c.target.Keep.Match(n.Path); !kept || n.Dir {
		return nil
	}
	value, found, err := to.GetV2(ctx, n.Path)
	// The v2 API cannot return bytes that are not UTF-8, on either side.
	if err == nil && (found && value != string([]rune(n.Value)) || !found && !overdue(n)) {
		return differs(n.Path, "differs on the standby's v2 API")
	}
	return err
}
