package migrate

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/mirror"
)

// Prefix is a part of the v2 keyspace that is no longer kept there.
type Prefix struct {
	Member
	Path string
	// Keep may lie within Path, and is left alone.
	Keep cluster.Prefixes
	// Move takes the keys into v3; without it they are dropped.
	Move bool
}

func (p Prefix) list(ctx context.Context) (keys, dirs []etcdv2.Node, err error) {
	k, err := p.V2(ctx)
	if err != nil {
		return nil, nil, err
	}
	for n := range k.Below(p.Path) {
		if _, kept := p.Keep.Match(n.Path); n.Dir && !kept {
			dirs = append(dirs, n)
		} else if etcdv2.Moves(n, p.Keep) {
			keys = append(keys, n)
		}
	}
	return keys, dirs, nil
}

// Check refuses if there is nothing to do, or if moving would overwrite or not fit.
func (p Prefix) Check(ctx context.Context) error {
	keys, _, err := p.list(ctx)
	if err != nil || !p.Move && len(keys) > 0 {
		return err
	} else if len(keys) == 0 {
		return refuse("the v2 keyspace has no keys under %s", cluster.Quote(p.Path))
	}
	_, err = p.admit(ctx, keys, nil)
	return err
}

// admit returns what v3 holds under the prefix, if each key fits, and v3 has none, the same, or what an earlier round copied.
func (p Prefix) admit(ctx context.Context, keys []etcdv2.Node, copied map[string]string) (there map[string]string, err error) {
	if there, err = p.read(ctx, p.Path); err != nil {
		return nil, err
	}
	var clashes []string
	for _, n := range keys {
		ours, again := copied[n.Path]
		if value, ok := there[n.Path]; ok && value != n.Value && (!again || value != ours) {
			clashes = append(clashes, n.Path)
		}
		if size := int64(len(n.Path) + len(n.Value)); !p.Limits.Fits(size) {
			return nil, refuse("%s", cluster.Survey{LargestKey: n.Path, LargestBytes: size}.Unfit(p.Limits))
		}
	}
	if len(clashes) > 0 {
		return nil, refuse("%s", cluster.Clashes(clashes...))
	}
	return there, nil
}

// Release deletes a key only if it is still as it was read, and copied. One that a client has written meanwhile goes in the next round.
func (p Prefix) Release(ctx context.Context) (says string, err error) {
	const mostRounds = 5
	released := map[string]string{}
	for range mostRounds {
		keys, dirs, err := p.list(ctx)
		if err != nil {
			return "", err
		}
		if len(keys) == 0 {
			for _, dir := range slices.Backward(dirs) {
				_ = p.Client.DeleteV2(ctx, dir.Path, false) // one that holds kept keys stays
			}
			if says = "dropped"; p.Move {
				says = "moved to v3"
			}
			return fmt.Sprintf("%s %d keys under %s", says, len(released), p.Path), nil
		}
		if err := p.copy(ctx, keys, released); err != nil {
			return "", err
		}
		for _, n := range keys {
			if err := p.Client.DeleteV2If(ctx, n.Path, n.Modified); err != nil {
				return "", err
			}
			released[n.Path] = n.Value
		}
	}
	return "", refuse("a client still writes under %s through the v2 API: stop it, and ask again", cluster.Quote(p.Path))
}

// copy writes each key only if v3 still has there what was admitted, and reads it back.
func (p Prefix) copy(ctx context.Context, keys []etcdv2.Node, copied map[string]string) error {
	if !p.Move {
		return nil
	}
	there, err := p.admit(ctx, keys, copied)
	if err != nil {
		return err
	}
	leases := mirror.Leases{}
	for _, n := range keys {
		unchanged := clientv3.Compare(clientv3.CreateRevision(n.Path), "=", 0)
		if value, ok := there[n.Path]; ok {
			unchanged = clientv3.Compare(clientv3.Value(n.Path), "=", value)
		}
		put, err := leases.Put(ctx, p.Client, n)
		if err == nil {
			_, err = p.commit(ctx, []clientv3.Cmp{unchanged}, put)
		}
		if err != nil {
			return err
		}
	}
	back, err := p.read(ctx, p.Path)
	for _, n := range keys {
		if value, ok := back[n.Path]; err == nil && (ok && value != n.Value || !ok && (n.Ends.IsZero() || n.Ends.After(time.Now()))) {
			return refuse("%s is not read back as it was written: stop what else writes there", cluster.Quote(n.Path))
		}
	}
	return err
}
