package undo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

var must = testenv.Must

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

// journaled is a real etcd with a backup, and a journal that follows it.
type journaled struct {
	*etcdtest.Member
	t       *testing.T
	repo    *backup.Repo
	reached atomic.Pointer[cluster.Journal]
	backups int
	// first is the backup that the journal continues.
	first       cluster.Backup
	stopJournal func()
}

func start(t *testing.T) *journaled { return startVersion(t, etcd.LinkedVersion.String()) }

func startVersion(t *testing.T, version string) *journaled {
	t.Parallel()
	s, err := backup.OpenStore(t.Context(), "file://"+t.TempDir())
	must(t, err)
	c := &journaled{Member: etcdtest.Start(t, version, etcd.Seed{}), t: t}
	c.repo, err = backup.New(s, t.TempDir(), "")
	must(t, err)
	c.first = c.backUp()
	c.startJournal()
	return c
}

func (c *journaled) startJournal() {
	journal := backup.Journal{
		From: c.first, Member: c.Client, DataDir: c.Config.DataDir, Interval: 20 * time.Millisecond,
		Progress: func(at cluster.Journal, err error) {
			if err == nil {
				c.reached.Store(&at)
			}
		},
	}
	if earlier := c.reached.Load(); earlier != nil {
		journal.Reached = *earlier // as an agent does, so that the pause begins no sooner than it did
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	ended := make(chan error)
	go func() { ended <- c.repo.Follow(ctx, journal) }()
	c.stopJournal = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			c.t.Errorf("the journal ended: %v", err)
		}
	})
	c.t.Cleanup(c.stopJournal)
	c.now() // Writes from before the journal follows would lie in a pause.
}

func (c *journaled) backUp() cluster.Backup {
	c.backups++
	order := backup.Order{Member: c.Client, DataDir: c.Config.DataDir, V3: c.Snapshot, Backup: cluster.Backup{
		Name: cluster.NewBackupName(time.Now(), c.backups), Version: c.Binary.Version, Origin: cluster.Origin{UID: "test", Generation: 1},
	}}
	order.Revision = c.Health(c.t.Context()).Revision
	b, err := c.repo.Take(c.t.Context(), order)
	must(c.t, err)
	return b
}

// now returns a time that the store has, with every change so far before it and every later one after it.
func (c *journaled) now() time.Time {
	catchUp := func() time.Time {
		asked := time.Now()
		testenv.Poll(c.t, time.Minute, 5*time.Millisecond, func() error {
			if at := c.reached.Load(); at == nil || !at.Through.After(asked.Add(2*time.Millisecond)) {
				return errors.New("the journal is behind")
			}
			return nil
		})
		return asked
	}
	catchUp()
	return catchUp()
}

func (c *journaled) history() History {
	c.now()
	return History{Repo: c.repo, Live: *c.reached.Load()}
}

func (c *journaled) undelete(scope cluster.Scope, t time.Time) Undelete {
	return Undelete{
		UndeleteOptions: cluster.UndeleteOptions{Scope: scope, ToTime: t}, History: c.history(),
		Etcd: c.V3, Limits: cluster.DefaultLimits, Scratch: c.t.TempDir(), Cache: &Cache{},
	}
}

// put takes keys below the registry, each followed by its value.
func (c *journaled) put(pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		_, err := c.V3.Put(c.t.Context(), registry+pairs[i], pairs[i+1])
		must(c.t, err)
	}
}

func (c *journaled) remove(prefixes ...string) {
	for _, prefix := range prefixes {
		_, err := c.V3.Delete(c.t.Context(), registry+prefix, clientv3.WithPrefix())
		must(c.t, err)
	}
}

// get returns an empty key and value for one that is absent.
func (c *journaled) get(key string) *mvccpb.KeyValue {
	reply, err := c.V3.Get(c.t.Context(), registry+key)
	must(c.t, err)
	return append(reply.Kvs, &mvccpb.KeyValue{})[0]
}

// object is a value with a UID, and with owners that are each written as "KIND NAME UID".
func object(id string, owners ...string) string {
	for i, owner := range owners {
		words := strings.Fields(owner)
		owners[i] = fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":%q,"name":%q,"uid":%q}`, words[0], words[1], words[2])
	}
	return fmt.Sprintf(`{"metadata":{"uid":%q,"ownerReferences":[%s]}}`, id, strings.Join(owners, ","))
}

func withSpec(id, spec string) string {
	return fmt.Sprintf(`{"metadata":{"uid":%q},"spec":%s}`, id, spec)
}

func terminating(id string) string {
	return fmt.Sprintf(`{"metadata":{"uid":%q,"deletionTimestamp":%q}}`, id, cluster.Stamp(time.Now()))
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%v\nwant:\n%v", got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}
