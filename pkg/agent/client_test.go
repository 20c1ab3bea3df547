package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

func TestMain(m *testing.M) {
	agent.RunEtcdIfAsked()
	os.Exit(m.Run())
}

// newCluster returns a client of a store that has the spec of one member, and no agent yet.
func newCluster(t *testing.T) (client *agent.Client, storeURL string) {
	storeURL = "file://" + filepath.Join(t.TempDir(), "store")
	client, err := agent.OpenClient(t.Context(), storeURL)
	testenv.Must(t, err)
	testenv.Must(t, client.Init(t.Context(), backup.Spec{Members: 1, Version: etcd.LinkedVersion}))
	return client, storeURL
}

// startAgent runs an agent until the test ends, and returns a client of its member.
func startAgent(t *testing.T, storeURL string) *backup.Member {
	c := agent.DefaultConfig()
	c.Store, c.Name, c.DataDir, c.Address = storeURL, "a", t.TempDir(), testenv.Addr(t).String()
	c.Insecure, c.EtcdMirror, c.EtcdDirs, c.HostsFile = true, "off", nil, filepath.Join(t.TempDir(), "hosts")
	c.Logger = slog.New(slog.DiscardHandler)
	ended := make(chan error, 1)
	go func() { ended <- agent.Run(t.Context(), c) }()
	t.Cleanup(func() { testenv.Must(t, <-ended) })
	member, err := backup.Dial(fmt.Sprintf("http://%s:%d", c.Address, c.ClientPort), etcd.LinkedVersion, nil)
	testenv.Must(t, err)
	t.Cleanup(member.Close)
	return member
}

func TestAClientDrivesACluster(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	client, storeURL := newCluster(t)
	member := startAgent(t, storeURL)
	wantReady := func(status agent.Status, err error) {
		t.Helper()
		if err != nil || status.Phase != agent.Ready || status.Version != etcd.LinkedVersion {
			t.Fatalf("got %+v, %v", status, err)
		}
	}
	put := func(value string) {
		t.Helper()
		_, err := member.V3.Put(ctx, "key", value)
		testenv.Must(t, err)
	}
	wantRestored := func(value string) {
		t.Helper()
		wantReady(client.Wait(ctx))
		if got, err := member.V3.Get(ctx, "key"); err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Value) != value {
			t.Fatalf("got %v, %v; want %s", got, err, value)
		}
	}
	wantReady(client.Wait(ctx))
	wantReady(client.SetVersion(ctx, etcd.LinkedVersion))
	wantReady(client.SetMembers(ctx, 1))

	// No binary of this version is at hand, and downloads are off.
	if _, err := client.SetVersion(ctx, backup.Version{Major: 3, Minor: 6, Patch: 1}); err == nil {
		t.Fatal("a version whose plan is blocked was set")
	}
	if status, err := client.Status(ctx); err != nil || status.DesiredVersion != etcd.LinkedVersion {
		t.Fatalf("after a blocked plan: got %+v, %v", status, err)
	}

	put("backed up")
	name, err := client.Backup(ctx)
	testenv.Must(t, err)
	repo, err := backup.Open(ctx, storeURL)
	testenv.Must(t, err)
	verified, err := repo.Verify(ctx, name)
	testenv.Must(t, err)
	put("later")
	_, err = client.Restore(ctx, name)
	testenv.Must(t, err)
	wantRestored("backed up")

	put("later still")
	_, err = client.RestoreToTime(ctx, verified.Time)
	testenv.Must(t, err)
	wantRestored("backed up")
}

func TestAClientRefusesBadInputAndGivesUpWithItsContext(t *testing.T) {
	t.Parallel()
	client, _ := newCluster(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, version := client.SetVersion(ctx, backup.Version{})
	_, members := client.SetMembers(ctx, 0)
	_, latest := client.Restore(ctx, backup.Latest)
	_, toTime := client.RestoreToTime(ctx, time.Time{})
	otherSpec := client.Init(ctx, backup.Spec{Members: 3, Version: etcd.LinkedVersion})
	for i, err := range []error{version, members, latest, toTime, otherSpec} {
		if err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("call %d gave %v", i, err)
		}
	}

	brief, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	if _, err := client.SetMembers(brief, 3); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("without agents, waiting gave %v", err)
	}
	if status, err := client.Status(ctx); err != nil || !status.Stale || status.DesiredMembers != 3 {
		t.Errorf("got %+v, %v", status, err)
	}
}
