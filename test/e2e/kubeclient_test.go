package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
)

// kubeAPI is a client of an old apiserver's insecure port.
type kubeAPI struct {
	world
	url string
}

func (k kubeAPI) call(timeout time.Duration, method, path, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(k.t.Context(), timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, k.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, reply.Status, answer)
	}
	return answer, err
}

// do repeats a request until it succeeds, or turns out to have.
func (k kubeAPI) do(method, path, body string) (answer []byte) {
	k.t.Helper()
	k.eventually(func() (err error) {
		answer, err = k.call(10*time.Second, method, path, body)
		if err == nil || strings.Contains(err.Error(), "AlreadyExists") {
			return nil
		}
		time.Sleep(200 * time.Millisecond)
		return err
	})
	return answer
}

func fetched[T any](k kubeAPI, path string) (value T) {
	k.t.Helper()
	must(k.t, json.Unmarshal(k.do(http.MethodGet, path, ""), &value))
	return value
}

// objects returns every stored object of every kind, but the writer's, without its resourceVersion.
func (k kubeAPI) objects() rig.Data {
	k.t.Helper()
	type groupList struct {
		Groups []struct{ PreferredVersion struct{ GroupVersion string } }
	}
	type resourceList struct {
		Resources []struct {
			Name  string
			Verbs []string
		}
	}
	type objectList struct{ Items []map[string]json.RawMessage }
	roots, all := []string{"/api/v1"}, rig.Data{}
	for _, group := range fetched[groupList](k, "/apis").Groups {
		roots = append(roots, "/apis/"+group.PreferredVersion.GroupVersion)
	}
	for _, root := range roots {
		for _, resource := range fetched[resourceList](k, root).Resources {
			if !slices.Contains(resource.Verbs, "watch") {
				continue
			}
			for _, item := range fetched[objectList](k, root+"/"+resource.Name).Items {
				var metadata map[string]json.RawMessage
				must(k.t, json.Unmarshal(item["metadata"], &metadata))
				delete(metadata, "resourceVersion")
				item["metadata"], _ = json.Marshal(metadata)
				whole, _ := json.Marshal(item)
				if link := string(metadata["selfLink"]); !strings.Contains(link, "/configmaps/written-") {
					all[link] = string(whole)
				}
			}
		}
	}
	return all
}

// settledObjects is objects, once the controllers have nothing more to do.
func (k kubeAPI) settledObjects() (now rig.Data) {
	k.t.Helper()
	k.eventually(func() error {
		before := now
		time.Sleep(2 * time.Second)
		now = k.objects()
		return differences(now, before)
	})
	return now
}

func differences(got, want rig.Data) error {
	if differ := append(got.Missing(want), want.Missing(got)...); len(differ) > 0 {
		return fmt.Errorf("%s is\n%s\nand was\n%s", differ[0], got[differ[0]], want[differ[0]])
	}
	return nil
}

// watch opens a watch, and returns a channel that is closed when the server has ended it.
func (k kubeAPI) watch(path string) <-chan struct{} {
	k.t.Helper()
	request, err := http.NewRequestWithContext(k.t.Context(), http.MethodGet, k.url+path, nil)
	must(k.t, err)
	ended, opened := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(ended)
		reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		opened <- err
		if err == nil {
			defer reply.Body.Close()
			_, _ = io.Copy(io.Discard, reply.Body)
		}
	}()
	must(k.t, await(k.world, opened))
	return ended
}

// keepWriting creates a ConfigMap every 50 ms. What it returns waits for one more, and gives those
// that were acknowledged, with the longest time between two of them.
func (k kubeAPI) keepWriting(batch string) (stop func() (names []string, gap time.Duration)) {
	var names []string
	var gap time.Duration
	var writer sync.WaitGroup
	stopping, cancel := context.WithCancel(k.t.Context())
	k.t.Cleanup(writer.Wait)
	writer.Go(func() {
		for i, last := 0, time.Now(); k.t.Context().Err() == nil && time.Since(last) < limit; i++ {
			name, lastOne := fmt.Sprintf("written-%s-%d", batch, i), stopping.Err() != nil
			_, err := k.call(2*time.Second, http.MethodPost, "/api/v1/namespaces/default/configmaps", `{"metadata":{"name":"`+name+`"}}`)
			if err == nil {
				names, gap, last = append(names, name), max(gap, time.Since(last)), time.Now()
			}
			if err == nil && lastOne {
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
		gap = limit
	})
	return func() ([]string, time.Duration) {
		k.t.Helper()
		cancel()
		writer.Wait()
		if gap >= limit {
			k.t.Fatal("Kubernetes takes no more writes")
		}
		return names, gap
	}
}
