package migrate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/livecopy"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// Prefix is a part of the v2 keyspace that is no longer kept there.
type Prefix struct {
	Member
	Path string
	// Keep lists prefixes to leave alone, even if they are within Path.
	Keep cluster.Prefixes
	// Move takes the keys into v3; without it they are dropped.
	Move bool
}

// Each v3 copy is written in one transaction with a receipt key. While the two have the same revision, no client has
// written the copy, so it may be replaced. Receipts stay until the prefix is empty in v2, so that any leader and any
// later request can recognise the copies.
const receiptRoot, receipt = "/etcd-pilot/v2-move", `{"format":1}`

// receiptKey ends in a slash, so that a directory's receipt key is a prefix of exactly those of the keys in it.
func receiptKey(path string) string { return receiptRoot + path + "/" }

// listing is the prefix in both keyspaces.
type listing struct {
	keys, dirs   []etcdv2.Node
	v3, receipts map[string]*mvccpb.KeyValue
}

// writtenByClient reports whether v3 has a key at path that is not one of our copies.
func (l listing) writtenByClient(path string) bool {
	return l.v3[path] != nil && l.v3[path].ModRevision != l.receipts[receiptKey(path)].GetModRevision()
}

// list reads v3 first, so that no copy in it is newer than the v2 key that would replace it.
func (p Prefix) list(ctx context.Context) (l listing, err error) {
	if strings.Trim(p.Path, "/") == "" {
		return l, refuse("no prefix is named, and the whole v2 keyspace is never moved or dropped this way")
	}
	if p.Move {
		if l.v3, err = p.read(ctx, p.Path); err != nil {
			return l, err
		}
	}
	if l.receipts, err = p.read(ctx, receiptKey(p.Path)); err != nil {
		return l, err
	}
	k, err := p.V2(ctx)
	if err != nil {
		return l, err
	}
	for n := range k.Below(p.Path) {
		if _, kept := p.Keep.Match(n.Path); n.Dir && !kept {
			l.dirs = append(l.dirs, n)
		} else if etcdv2.Moves(n, p.Keep) {
			l.keys = append(l.keys, n)
		}
	}
	return l, nil
}

// Check refuses if there is nothing to do, or if moving would overwrite or not fit.
func (p Prefix) Check(ctx context.Context) error {
	l, err := p.list(ctx)
	if err != nil {
		return err
	} else if len(l.keys) == 0 && len(l.receipts) == 0 {
		return refuse("the v2 keyspace has no keys under %s", cluster.Quote(p.Path))
	}
	return p.admit(l)
}

// admit refuses a move unless each key fits in a request, and is absent from v3, equal there, or one of our copies.
func (p Prefix) admit(l listing) error {
	if !p.Move {
		return nil
	}
	for key, kv := range l.receipts {
		if _, err := control.Decode[struct{}](kv.Value); err != nil {
			return refuse("the v3 key %s: %w", cluster.Quote(key), err)
		}
	}
	var clashes []string
	for _, n := range l.keys {
		if l.writtenByClient(n.Path) && string(l.v3[n.Path].Value) != n.Value {
			clashes = append(clashes, n.Path)
		}
		// The request names the key in its condition, its write and its receipt.
		if size := int64(3*len(n.Path) + len(n.Value)); !p.Limits.Fits(size) {
			return refuse("%s", cluster.Survey{LargestKey: n.Path, LargestBytes: size}.Unfit(p.Limits))
		}
	}
	if len(clashes) > 0 {
		return refuse("%s", cluster.Clashes(clashes...))
	}
	return nil
}

// Release moves or drops the keys. It deletes a key from v2 only if it is unchanged since it was read and copied. A
// key that a client has written meanwhile is handled in the next round.
func (p Prefix) Release(ctx context.Context) (says string, err error) {
	const mostRounds = 5
	released := map[string]bool{}
	for round := 0; ; round++ {
		l, err := p.list(ctx)
		switch {
		case err != nil:
			return "", err
		case len(l.keys) == 0:
			return p.finish(ctx, l.dirs, len(released))
		case round == mostRounds:
			return "", refuse("a client still writes under %s through the v2 API: stop it, and ask again", cluster.Quote(p.Path))
		}
		if err := p.admit(l); err != nil {
			return "", err
		}
		leases := livecopy.Leases{}
		for _, n := range l.keys {
			var deleted bool
			if p.Move {
				deleted, err = p.move(ctx, n, l, leases)
			} else {
				deleted, err = p.Client.DeleteV2If(ctx, n.Path, n.Modified)
			}
			if err != nil {
				return "", err
			} else if deleted {
				released[n.Path] = true
			}
		}
	}
}

func (p Prefix) finish(ctx context.Context, dirs []etcdv2.Node, released int) (says string, err error) {
	for _, dir := range slices.Backward(dirs) {
		_ = p.Client.DeleteV2(ctx, dir.Path, false) // This fails for a directory that holds kept keys, as it should.
	}
	if _, err := p.commit(ctx, nil, clientv3.OpDelete(receiptKey(p.Path), clientv3.WithPrefix())); err != nil {
		return "", err
	}
	verb := "dropped"
	if p.Move {
		verb = "moved to v3"
	}
	return fmt.Sprintf("%s %s under %s", verb, cluster.Keys(released), p.Path), nil
}

// move copies a key to v3, provided that v3 has not changed since the listing. It reads the copy back, and deletes
// the key from v2. If a client has changed or deleted the v2 key meanwhile, it removes the copy again.
func (p Prefix) move(ctx context.Context, n etcdv2.Node, l listing, leases livecopy.Leases) (moved bool, err error) {
	put, err := leases.Put(ctx, p.Client, n)
	if err != nil {
		return false, err
	}
	seen, writes := l.v3[n.Path], []clientv3.Op{put}
	if !l.writtenByClient(n.Path) {
		writes = append(writes, clientv3.OpPut(receiptKey(n.Path), receipt))
	}
	revision, err := p.commit(ctx, unchanged(n.Path, seen.GetModRevision()), writes...)
	if err != nil {
		return false, err
	}
	back, err := p.get(ctx, n.Path)
	if err != nil {
		return false, fmt.Errorf("read the v3 keyspace: %w", err)
	}
	expired := !n.Ends.IsZero() && n.Ends.Before(time.Now())
	if len(back.Kvs) == 0 && !expired || len(back.Kvs) > 0 && string(back.Kvs[0].Value) != n.Value {
		return false, refuse("%s is not read back as it was written: stop what else writes there", cluster.Quote(n.Path))
	}
	moved, err = p.Client.DeleteV2If(ctx, n.Path, n.Modified)
	if moved || err != nil {
		return moved, err
	}
	// Keep a value that v3 already had. It may be an earlier leader's copy, whose v2 delete has only just been applied.
	if len(back.Kvs) > 0 && (seen == nil || string(seen.Value) != n.Value) {
		_, err = p.commit(ctx, unchanged(n.Path, revision), clientv3.OpDelete(n.Path), clientv3.OpDelete(receiptKey(n.Path)))
	}
	return false, err
}
