package etcdv2_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv2"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var (
	must  = testenv.Must
	etcd2 = cluster.MustVersion("2.3.8")
)

type apiNode struct {
	Key, Value                  string
	Dir                         bool
	CreatedIndex, ModifiedIndex uint64
	Expiration                  time.Time
	Nodes                       []apiNode
}

// served lists what a server holds, asking for hidden names one by one.
func served(t *testing.T, m *etcdtest.Member, key string) (nodes []string) {
	reply := m.V2(t, http.MethodGet, key, "")
	defer reply.Body.Close()
	var out struct{ Node apiNode }
	must(t, json.NewDecoder(reply.Body).Decode(&out))
	n := out.Node
	if key != "/" && reply.StatusCode == http.StatusOK {
		nodes = append(nodes, fmt.Sprint(n.Key, n.Dir, n.Value, n.CreatedIndex, n.ModifiedIndex, n.Expiration.UTC()))
	}
	if n.Dir {
		for _, child := range append(n.Nodes, apiNode{Key: strings.TrimSuffix(key, "/") + "/_hidden"}) {
			nodes = append(nodes, served(t, m, child.Key)...)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func held(k *etcdv2.Keyspace) (nodes []string) {
	for n := range k.Nodes() {
		nodes = append(nodes, fmt.Sprint(n.Path, n.Dir, n.Value, n.Created, n.Modified, n.Expires))
	}
	slices.Sort(nodes)
	return nodes
}

func same(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) || len(want) == 0 {
		t.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func awaitExpiries(t *testing.T, m *etcdtest.Member, r *etcdv2.Replica) {
	testenv.Eventually(t, 30*time.Second, func() error {
		must(t, r.Advance(t.Context(), m.ProbeV2))
		for n := range r.Nodes() {
			if !n.Ends.IsZero() && time.Until(n.Ends) < time.Minute {
				return fmt.Errorf("%s has not expired", n.Path)
			}
		}
		return nil
	})
}

func TestReplayMatchesTheServer(t *testing.T) {
	for _, version := range []string{"2.3.8", "3.1.12", "3.2.21", "3.3.15", "3.4.16", "3.5.36"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			m := etcdtest.Start(t, version, etcd.Seed{}, etcd.Flag{Name: "snapshot-count", Value: "700"})
			rng := rand.New(rand.NewPCG(1, 2))
			r, err := etcdv2.Load(t.Context(), m.Source())
			must(t, err)
			defer r.Close()
			for range 20 {
				m.Churn(t, rng, 100)
				must(t, r.Advance(t.Context(), m.ProbeV2))
			}
			awaitExpiries(t, m, r)
			want := served(t, m, "/")
			same(t, "following", held(r.Keyspace), want)

			var archive bytes.Buffer
			var at etcdv2.Position
			must(t, etcdv2.WriteArchive(t.Context(), &archive, m.Source(), t.TempDir(), func(p etcdv2.Position) { at = p }))
			k, err := etcdv2.ReadArchive(&archive, t.TempDir(), m.Binary.Version)
			must(t, err)
			same(t, "the archive", held(k), want)
			if at.Index != k.Index() {
				t.Fatalf("the archive has index %d, the server %d", k.Index(), at.Index)
			}

			k.Raise(1e9)
			bootstrapped := etcdtest.Start(t, version, etcd.Seed{V2: k})
			bootstrapped.Process.Stop(0)
			bootstrapped.Run(t)
			same(t, "a new cluster", served(t, bootstrapped, "/"), want)
			old := bootstrapped.V2(t, http.MethodGet, "/a", "wait=true&waitIndex=5")
			defer old.Body.Close()
			if old.StatusCode != http.StatusBadRequest || bootstrapped.Health(t.Context()).V2Index < 1e9 {
				t.Fatalf("a watch from before got %s", old.Status)
			}
		})
	}
}

func TestTheLastWriteLiesBeyondTheCommitMark(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, "2.3.8", etcd.Seed{})
	r, err := etcdv2.Load(t.Context(), m.Source())
	must(t, err)
	defer r.Close()
	for i := range 70 { // past the 64 MB at which etcd starts another file
		must(t, m.PutV2(t.Context(), "/big", strings.Repeat("x", 1<<20)+fmt.Sprint(i), false, 0))
	}
	must(t, m.PutV2(t.Context(), "/last", "acknowledged", false, 0))
	m.Process.Stop(10 * time.Second)
	must(t, r.Advance(t.Context(), nil))
	files, _ := filepath.Glob(filepath.Join(m.Config.DataDir, "member/wal/*.wal"))
	if last, _ := r.Get("/last"); last.Value != "acknowledged" || len(files) < 2 {
		t.Fatalf("read %+v from %d files", last, len(files))
	}
}

func archiveOf(t *testing.T) []byte {
	m := etcdtest.Start(t, "2.3.8", etcd.Seed{}, etcd.Flag{Name: "snapshot-count", Value: "20"})
	for i := range 30 {
		must(t, m.PutV2(t.Context(), fmt.Sprint("/key", i), "value", false, 0))
	}
	testenv.Eventually(t, time.Minute, func() error { // etcd takes it in the background
		if taken, _ := filepath.Glob(filepath.Join(m.Config.DataDir, "member/snap/*.snap")); len(taken) < 2 {
			return fmt.Errorf("the snapshots are %v", taken)
		}
		return nil
	})
	var archive bytes.Buffer
	must(t, etcdv2.WriteArchive(t.Context(), &archive, m.Source(), t.TempDir(), func(etcdv2.Position) {}))
	return archive.Bytes()
}

func TestStockEtcd2StartsFromAnArchive(t *testing.T) {
	t.Parallel()
	dir, addr := t.TempDir(), testenv.Addr(t)
	_, err := etcdv2.ReadArchive(bytes.NewReader(archiveOf(t)), dir, etcd2)
	must(t, err)
	clients := fmt.Sprintf("http://%s:2379", addr)
	stock := exec.Command(testenv.Etcd(t, "2.3.8"), "--force-new-cluster", "--data-dir", dir,
		"--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", fmt.Sprintf("http://%s:2380", addr))
	stock.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, stock.Start())
	defer func() { _, _ = stock.Process.Kill(), stock.Wait() }()
	client, err := etcd.Dial(clients, etcd2, nil)
	must(t, err)
	testenv.Eventually(t, time.Minute, func() error {
		if value, _, err := client.GetV2(t.Context(), "/key29"); value != "value" {
			return fmt.Errorf("got %q, %w", value, err)
		}
		return nil
	})
}

func TestBadArchivesAreRefused(t *testing.T) {
	t.Parallel()
	good := archiveOf(t)
	with := func(h tar.Header) []byte {
		var b bytes.Buffer
		must(t, tar.NewWriter(&b).WriteHeader(&h))
		return append(b.Bytes(), good...)
	}
	flipped := func(near string) []byte {
		b := bytes.Clone(good)
		b[bytes.LastIndex(b, []byte(near))] ^= 1
		return b
	}
	for name, archive := range map[string][]byte{
		"empty":              nil,
		"cut short":          good[:len(good)/2],
		"a flip in the log":  flipped("/1/key29"),
		"a flip in the snap": flipped("CreatedIndex"),
		"outside":            with(tar.Header{Name: "../escaped"}),
		"absolute":           with(tar.Header{Name: "/escaped"}),
		"a link":             with(tar.Header{Name: "member", Typeflag: tar.TypeSymlink, Linkname: ".."}),
		"endless":            with(tar.Header{Name: "member/wal/0000000000000000-0000000000000000.wal", Size: 1 << 50}),
	} {
		outer := t.TempDir()
		_, err := etcdv2.ReadArchive(bytes.NewReader(archive), filepath.Join(outer, "in"), etcd2)
		if _, statErr := os.Stat(filepath.Join(outer, "escaped")); !errors.Is(err, etcdv2.ErrDamaged) || statErr == nil {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLeaseEnd(t *testing.T) {
	rng, now := rand.New(rand.NewPCG(3, 4)), time.Unix(1.8e9, 123)
	for range 10000 {
		left := time.Duration(rng.Int64N(1<<(20+rng.IntN(38)))) - time.Second
		late := etcdv2.LeaseEnd(now.Add(left), now).Sub(now) - max(left, 0)
		if late <= 0 || late > left/100+5*time.Second+time.Second/100 {
			t.Fatalf("with %s left, the lease is %s late", left, late)
		}
	}
}
