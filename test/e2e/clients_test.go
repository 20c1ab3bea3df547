package e2e

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// The helpers in this file are etcd's clients.

func (w world) load(api cluster.API, n int) rig.Data {
	w.t.Helper()
	data := rig.Objects(n, 500)
	must(w.t, w.Load(w.t.Context(), api, data))
	return data
}

func (w world) write(api cluster.API) *rig.Writer {
	w.t.Helper()
	writer, err := w.Write(api, 2*time.Second)
	w.t.Cleanup(func() { writer.Stop() })
	must(w.t, err)
	return writer
}

// watchOver starts a writer. What it returns stops that, and checks that no write failed and no member was restarted.
func (w world) watchOver(api cluster.API) (undisturbed func() rig.Data) {
	w.t.Helper()
	members := func() (pids []int) {
		for _, a := range w.Agents {
			pids = append(pids, a.Etcds()...)
		}
		return pids
	}
	before := members()
	writer, err := w.Write(api, limit) // a slow disk is no disturbance
	w.t.Cleanup(func() { writer.Stop() })
	must(w.t, err)
	return func() rig.Data {
		w.t.Helper()
		written, after := w.acknowledged(writer), members()
		equal(w.t, "the number of failed writes", writer.Stop().Failed, 0)
		equal(w.t, "a restart", slices.ContainsFunc(before, func(pid int) bool { return !slices.Contains(after, pid) }), false)
		return written
	}
}

// flushEveryMember returns once every write so far is in each member's database file. Asking for a snapshot flushes it.
func (w world) flushEveryMember() {
	w.t.Helper()
	for _, a := range w.Agents {
		client, err := etcd.Dial(a.URL(), etcd.LinkedVersion, w.TLS)
		must(w.t, err)
		must(w.t, client.Snapshot(w.t.Context(), io.Discard))
		client.Close()
	}
}

// acknowledged stops a writer, once it has shown that the cluster still takes writes.
func (w world) acknowledged(writer *rig.Writer) rig.Data {
	w.t.Helper()
	must(w.t, writer.Await())
	return writer.Stop().Acknowledged
}

func (w world) read(api cluster.API) rig.Data {
	w.t.Helper()
	got, err := w.Read(w.t.Context(), api)
	must(w.t, err)
	return got
}

func (w world) holds(api cluster.API, want ...rig.Data) {
	w.t.Helper()
	if lost := w.read(api).Missing(want...); len(lost) > 0 {
		w.t.Fatalf("%d keys are lost: %s", len(lost), cluster.Some(lost))
	}
}

func (w world) holdsExactly(api cluster.API, want rig.Data) {
	w.t.Helper()
	got := w.read(api)
	if lost, extra := got.Missing(want), want.Missing(got); len(lost)+len(extra) > 0 {
		w.t.Fatalf("lost: %s; extra: %s", cmp.Or(cluster.Some(lost), "none"), cmp.Or(cluster.Some(extra), "none"))
	}
}

// v3 returns a client, and a context that bounds its calls.
func (w world) v3() (*clientv3.Client, context.Context) {
	w.t.Helper()
	client, err := w.V3()
	must(w.t, err)
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*limit)
	w.t.Cleanup(func() { cancel(); _ = client.Close() })
	return client, ctx
}

func (w world) putV2(key, value string, ttl int64) {
	w.t.Helper()
	must(w.t, w.Agents[0].V2().PutV2(w.t.Context(), key, value, false, ttl))
}

func apiOf(version string) cluster.API {
	if version == etcd2 {
		return cluster.V2
	}
	return cluster.V3
}

// addRoleAfterTheLastKey makes a change that only the members' own data has, when the journal has got as far as they have.
func (w world) addRoleAfterTheLastKey() (check func()) {
	w.t.Helper()
	w.journaled()
	add := func() error {
		client, ctx := w.v3()
		_, err := client.RoleAdd(ctx, "reader")
		return err
	}
	must(w.t, add())
	return func() { w.t.Helper(); equal(w.t, "adding the role again", add(), rpctypes.ErrRoleAlreadyExist) }
}

func (w world) leasedKey(ttl int64) (stillLeased func()) {
	client, ctx := w.v3()
	lease, err := client.Grant(ctx, ttl)
	must(w.t, err)
	_, err = client.Put(ctx, "/leased", "x", clientv3.WithLease(lease.ID))
	must(w.t, err)
	return func() {
		w.t.Helper()
		got, err := client.TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
		if err != nil || got.GrantedTTL != ttl || len(got.Keys) != 1 {
			w.t.Fatalf("the lease is %+v, %v", got, err)
		}
	}
}
