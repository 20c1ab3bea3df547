package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/migrate"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

var calico2 = rig.Data{
	calico.ReadyKey: "true", "/calico/v1/config/CalicoVersion": "v2.6.7", "/calico/bgp/v1/host/Node_1/ip_addr_v4": "10.0.0.1",
	"/calico/v1/host/Node_1/workload/k8s/shop.web/endpoint/eth0": `{"name":"cali1","ipv4_nets":["100.96.0.1/32"],` +
		`"profile_ids":["k8s_ns.shop"]}`,
	"/calico/v1/policy/profile/k8s_ns.shop/tags":           `[]`,
	"/calico/ipam/v2/host/Node_1/ipv4/block/100.96.0.0-26": "",
}

func (w world) calico3() rig.Data {
	data := w.read(cluster.V3)
	maps.DeleteFunc(data, func(key, _ string) bool { return strings.HasPrefix(key, "/registry/") })
	return data
}

// felix watches a v2 prefix as Calico 2 and flannel do: from the index of a listing, on any master
// that answers, and from a new listing when it is told that its index is too old.
func (w world) felix(prefix string) (sees func(value string)) {
	var mu sync.Mutex
	var seen string
	var watching sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	w.t.Cleanup(func() { stop(); watching.Wait() })
	watching.Go(func() {
		transport := &http.Transport{TLSClientConfig: w.TLS, DisableKeepAlives: true}
		for i, index := 0, uint64(0); ctx.Err() == nil; i++ {
			query := url.Values{"recursive": {"true"}}
			if index > 0 {
				query["wait"], query["waitIndex"] = []string{"true"}, []string{fmt.Sprint(index + 1)}
			}
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet,
				w.Agents[i%len(w.Agents)].URL()+"/v2/keys"+prefix+"?"+query.Encode(), nil)
			reply, err := transport.RoundTrip(request)
			if err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			body, _ := io.ReadAll(reply.Body)
			_ = reply.Body.Close()
			var event struct {
				ErrorCode int
				Node      struct{ ModifiedIndex uint64 }
			}
			switch err := json.Unmarshal(body, &event); {
			case err != nil:
			case event.ErrorCode == 401:
				index = 0
			case index == 0:
				index, _ = strconv.ParseUint(reply.Header.Get("X-Etcd-Index"), 10, 64)
			default:
				index = max(index, event.Node.ModifiedIndex)
			}
			mu.Lock()
			seen += string(body)
			mu.Unlock()
		}
	})
	return func(value string) {
		w.t.Helper()
		w.eventually(func() error {
			mu.Lock()
			defer mu.Unlock()
			if !strings.Contains(seen, value) {
				return fmt.Errorf("the watcher has not seen %s in %s", value, seen)
			}
			return nil
		})
	}
}

func TestFromCalico2OnEtcd2ToCalico3OnTheNewest(t *testing.T) {
	needs(t, "3.5.36", "3.6.17")
	w := formed(t, 3, etcd2)
	const (
		lease  = "/coreos.com/network/subnets/a"
		broken = "/calico/v1/policy/tier/default/policy/broken"
		status = "/calico/felix/v1/host/Node_1/status"
	)
	data := w.load(cluster.V2, 20)
	must(t, w.Load(t.Context(), cluster.V2, calico2))
	must(t, w.Agents[0].V2().PutV2(t.Context(), "/calico/v1/host/retired", "", true, 0))
	w.putV2(lease, "leased", 3600)
	w.putV2("/skydns/a", "b", 0)
	sees := w.felix("/calico")
	sees("v2.6.7")
	contains(t, w.run("calico", "plan"), "2 Node", "renamed: /calico/v1/host/Node_1 becomes the Node node-1",
		"skipped: /calico/v1/policy/profile/k8s_ns.shop", "switch over to 3.5")
	w.refused("switch over first", "calico", "convert")
	w.put("control/settings.yaml", "keepV2: [/calico, /coreos.com/network, /skydns]")
	w.run("set-version", "3.5.36")
	for _, value := range []string{"after-the-switchover", "and-once-more"} {
		w.putV2(status, value, 0)
		sees(value)
	}
	w.refused("calico convert", "set-version", linked)
	w.refused("nothing has been converted", "calico", "complete")
	w.refused("nothing to abort", "calico", "abort")
	w.putV2(broken, "{", 0)
	w.putV2("/calico/v1/host/_hidden/x", "", 0)
	w.refused(broken+": it does not decode", "calico", "convert")
	w.refused("_hidden", "calico", "plan")
	equal(t, "Calico's readiness", w.read(cluster.V2)[calico.ReadyKey], "true")

	// What goes wrong after the pause undoes it.
	w.when(func(a *rig.Agent) { _ = a.V2().PutV2(t.Context(), "/calico/v1/host/node-1", "", true, 0) }, "step=drain")
	w.refused("Calico 2 is resumed", "calico", "convert", "--skip-unreadable", "--drain", "2s")
	equal(t, "what is left in v3", len(w.calico3()), 0)
	must(t, w.Agents[0].V2().DeleteV2(t.Context(), "/calico/v1/host/node-1", true))

	// An allocation in flight is converted, and so is the rest by another leader.
	hit := w.when(func(a *rig.Agent) {
		_ = a.V2().PutV2(t.Context(), calico.IPAM+"handle/late", `{"block":{"100.96.0.0/26":1}}`, false, 0)
		crash(a)
	}, "step=drain")
	contains(t, w.run("calico", "convert", "--skip-unreadable", "--drain", "2s"), "1 IPAMHandle, 2 Node", "calico complete")
	killed := await(w, hit)
	killed.Kill()
	w.start(killed)
	w.run("wait")
	w.warns(cluster.CodeCalicoPaused)
	contains(t, w.run("calico", "convert", "--skip-unreadable"), "converted already")
	equal(t, "Calico's readiness", w.read(cluster.V2)[calico.ReadyKey], "false")
	w.run("calico", "abort")
	equal(t, "Calico's readiness", w.read(cluster.V2)[calico.ReadyKey], "true")
	equal(t, "what is left in v3", len(w.calico3()), 0)
	w.run("calico", "convert", "--skip-unreadable", "--drain", "0s")
	contains(t, w.calico3()[calico.InfoKey], `"datastoreReady":false`)
	_, backup, _ := strings.Cut(w.run("calico", "complete"), "is in backup ")
	converted := w.calico3()
	contains(t, converted[calico.InfoKey], `"datastoreReady":true`)
	equal(t, "the keys in v3", len(converted), 6)
	w.refused("nothing to abort", "calico", "abort")

	w.refused("is in keepV2", "v2", "move", "/coreos.com/network", "--yes")
	w.put("control/settings.yaml", "keepV2: []")
	w.refused("v2 move", "set-version", linked)
	w.refused("--yes", "v2", "drop", "/skydns")
	w.refused("no keys under", "v2", "drop", "/sky", "--yes")
	contains(t, w.run("v2", "drop", "/skydns", "--yes"), "dropped 1 key under", "is in backup")
	contains(t, w.run("v2", "move", "coreos.com/", "--yes"), "moved to v3 1 key under")
	w.run("set-version", linked)
	converted[lease] = "leased"
	maps.Copy(data, converted)
	w.holdsExactly(cluster.V3, data)
	client, ctx := w.v3()
	if got, err := client.Get(ctx, lease); err != nil || got.Kvs[0].Lease == 0 {
		t.Fatalf("the moved key has no lease: %v", err)
	}
	w.refused("--replace", "calico", "plan", "--from-backup", backup, "--skip-unreadable")
}

func TestCalicoIsRescuedFromEtcdManagersBackup(t *testing.T) {
	w := formed(t, 1, etcd2)
	must(t, w.Load(t.Context(), cluster.V2, calico2))
	backup := w.run("backup", "now")
	w.remove(backup + "/_pilot.json") // what is left is as etcd-manager writes it
	w.put("control/settings.yaml", "keepV2: []")
	w.run("set-version", linked) // and this copies the keys as etcd-manager does
	w.refused("--from-backup", "calico", "convert")
	w.refused("no such backup", "calico", "convert", "--from-backup", "2001-01-01T00:00:00Z-000001")
	w.refused("6 keys under it already", "calico", "convert", "--from-backup", backup)
	w.run("calico", "convert", "--from-backup", backup, "--replace", "--yes")
	w.run("calico", "complete")
	got := w.calico3()
	contains(t, got[calico.Resources+"workloadendpoints/shop/node--1-k8s-web-eth0"], `"profiles":["kns.shop"]`)
	equal(t, "the keys in v3", len(got), 4)
}

func TestCalico2ResumedDuringCompleteLosesNothing(t *testing.T) {
	needs(t, "3.5.36")
	w := formed(t, 1, etcd2)
	must(t, w.Load(t.Context(), cluster.V2, calico2))
	w.run("set-version", "3.5.36")
	w.run("calico", "convert", "--drain", "0s")
	client, ctx := w.v3()
	_, err := client.Put(ctx, migrate.MarkerKey, `{"format":1,"progress":"completing"}`) // as an interrupted complete leaves it
	must(t, err)
	const late = calico.IPAM + "handle/late"
	w.putV2(calico.ReadyKey, "true", 0)
	w.putV2(late, `{"block":{"100.96.0.0/26":1}}`, 0)
	w.refused("calico complete", "calico", "abort")
	w.refused("to pause it again", "calico", "complete")
	contains(t, w.run("calico", "convert", "--drain", "0s"), "Calico 2 is paused")
	_, backup, _ := strings.Cut(w.run("calico", "complete"), "is in backup ")
	w.run("calico", "convert", "--from-backup", backup, "--replace", "--yes", "--drain", "0s")
	w.run("calico", "complete")
	contains(t, w.calico3()[late], "100.96.0.0/26")
}

func TestCalicosOwnConverterAgrees(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("PILOT_TEST_CALICO")
	if dir == "" {
		t.Skip("needs outputs of Calico's own converter: set PILOT_TEST_CALICO")
	}
	cases, err := os.ReadDir(dir)
	must(t, err)
	for _, c := range cases {
		t.Run(c.Name(), func(t *testing.T) {
			needs(t, "3.3.15")
			w := formed(t, 3, etcd2)
			var input, expected rig.Data
			var meta struct {
				OK                                    bool
				EmptyDirs, Skipped                    []string
				NameClashes                           []struct{ OtherV1, V1 string }
				V2ChangedByStart, V3ChangedByComplete rig.Data
			}
			read := func(file string) []byte { return []byte(w.readFile(filepath.Join(dir, c.Name(), file))) }
			must(t, errors.Join(json.Unmarshal(read("input.json"), &input),
				json.Unmarshal(read("expected.json"), &expected), json.Unmarshal(read("meta.json"), &meta)))
			must(t, w.Load(t.Context(), cluster.V2, input))
			for _, empty := range meta.EmptyDirs {
				must(t, w.Agents[0].V2().PutV2(t.Context(), empty, "", true, 0))
			}
			w.run("set-version", "3.3.15")
			var report calico.Report
			out, _ := w.try("calico", "plan", "--json")
			must(t, json.Unmarshal([]byte(out), &report))
			for _, key := range meta.Skipped {
				contains(t, fmt.Sprint(report.Skipped), key+": ")
			}
			equal(t, "the number of clashes", len(report.Clashes), len(meta.NameClashes))
			for i, clash := range meta.NameClashes {
				equal(t, "the clash", report.Clashes[i].Keys, [2]string{clash.OtherV1, clash.V1})
			}
			_, err := w.try("calico", "convert")
			equal(t, fmt.Sprintf("its success (%v)", err), err == nil, meta.OK)
			maps.Copy(input, meta.V2ChangedByStart)
			w.holds(cluster.V2, input)
			w.holdsCalico(expected)
			if meta.OK {
				w.run("calico", "complete")
				maps.Copy(expected, meta.V3ChangedByComplete)
				w.holdsCalico(expected)
			}
		})
	}
}

// holdsCalico compares values as JSON, without what is new in every run.
func (w world) holdsCalico(want rig.Data) {
	w.t.Helper()
	steady := func(text string) (value map[string]any) {
		must(w.t, json.Unmarshal([]byte(text), &value))
		if metadata, ok := value["metadata"].(map[string]any); ok {
			metadata["uid"], metadata["creationTimestamp"] = len(metadata["uid"].(string)), len(metadata["creationTimestamp"].(string))
		}
		return value
	}
	got := w.calico3()
	delete(got, migrate.MarkerKey)
	equal(w.t, "the list of keys", fmt.Sprint(slices.Sorted(maps.Keys(got))), fmt.Sprint(slices.Sorted(maps.Keys(want))))
	for key, value := range want {
		if !reflect.DeepEqual(steady(got[key]), steady(value)) {
			w.t.Errorf("%s is\n%s\nwant\n%s", key, got[key], value)
		}
	}
}
