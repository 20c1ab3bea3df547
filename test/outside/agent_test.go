package outside

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// embedded is a cluster of one member, whose agent runs in this process.
type embedded struct {
	store   string
	version backup.Version
	client  *agent.Client
	member  *backup.Member
}

func embed(t *testing.T) embedded {
	t.Helper()
	version, err := backup.ParseVersion(etcdversion.Version) // the etcd that is linked in
	must(t, err)
	c := agent.DefaultConfig()
	c.Store, c.Name, c.DataDir, c.Address = "file://"+t.TempDir(), "a", t.TempDir(), loopback().String()
	c.Insecure, c.EtcdMirror, c.EtcdDirs, c.HostsFile = true, "off", nil, filepath.Join(t.TempDir(), "hosts")
	c.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	must(t, c.Check())

	client, err := agent.OpenClient(t.Context(), c.Store)
	must(t, err)
	must(t, client.Init(t.Context(), backup.Spec{Members: 1, Version: version}))
	ended := make(chan error, 1)
	go func() { ended <- agent.Run(t.Context(), c) }()
	t.Cleanup(func() { must(t, <-ended) })
	_, err = client.Wait(bounded(t))
	must(t, err)

	member, err := backup.Dial(fmt.Sprintf("http://%s:%d", c.Address, c.ClientPort), version, nil)
	must(t, err)
	t.Cleanup(member.Close)
	return embedded{c.Store, version, client, member}
}

func (e embedded) put(t *testing.T, value string) {
	t.Helper()
	_, err := e.member.V3.Put(bounded(t), "key", value)
	must(t, err)
}

func (e embedded) holds(t *testing.T, value string) {
	t.Helper()
	if got, err := e.member.V3.Get(bounded(t), "key"); err != nil || len(got.Kvs) != 1 || string(got.Kvs[0].Value) != value {
		t.Fatalf("got %v, %v; want %q", got, err, value)
	}
}

func TestAnEmbeddedAgentBacksUpAndRestores(t *testing.T) {
	t.Parallel()
	ctx, cluster := bounded(t), embed(t)
	cluster.put(t, "good")
	name, err := cluster.client.Backup(ctx)
	must(t, err)
	cluster.put(t, "accident")
	_, err = cluster.client.Restore(ctx, name)
	must(t, err)

	var status agent.Status
	status, err = cluster.client.Wait(ctx)
	must(t, err)
	if status.Phase != agent.Ready || status.Generation != 2 || status.Version != cluster.version || !status.Members[0].Healthy {
		t.Fatalf("the status is %+v", status)
	}
	cluster.holds(t, "good")
}
