package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// Data is keys and their values.
type Data map[string]string

// V2 returns a client of one member's v2 API.
func (a *Agent) V2() *etcd.Client {
	client, _ := etcd.Dial(a.URL(), cluster.Version{Major: 2}, a.cluster.TLS) // for etcd2 this cannot fail
	return client
}

// V3 returns a client that knows every master, and reconnects quickly.
func (c *Cluster) V3() (*clientv3.Client, error) {
	var urls []string
	for _, a := range c.Agents {
		urls = append(urls, a.URL())
	}
	return clientv3.New(clientv3.Config{
		Endpoints: urls, TLS: c.TLS, Logger: zap.NewNop(), MaxCallSendMsgSize: 64 << 20,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.2, MaxDelay: 100 * time.Millisecond},
			MinConnectTimeout: 3 * time.Second,
		})},
	})
}

// Load writes data through one API.
func (c *Cluster) Load(ctx context.Context, api cluster.API, data Data) error {
	if api != cluster.V2 {
		return c.commitEach(ctx, data, 3, func(key string) clientv3.Op { return clientv3.OpPut(key, data[key]) })
	}
	client := c.Agents[0].V2()
	defer client.Close()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(16)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		g.Go(func() error {
			return retryTimeouts(ctx, func(ctx context.Context) error { return client.PutV2(ctx, key, data[key], false, 0) })
		})
	}
	return g.Wait()
}

// Delete removes the keys of data from the v3 keyspace, in order.
func (c *Cluster) Delete(ctx context.Context, data Data) error {
	return c.commitEach(ctx, data, 1, func(key string) clientv3.Op { return clientv3.OpDelete(key) })
}

// commitEach applies op to every key of data, in transactions of 100 keys, of which up to atOnce run together.
func (c *Cluster) commitEach(ctx context.Context, data Data, atOnce int, op func(key string) clientv3.Op) error {
	client, err := c.V3()
	if err != nil {
		return err
	}
	defer client.Close()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(atOnce)
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(data)), 100) {
		g.Go(func() error {
			var ops []clientv3.Op
			for _, key := range batch {
				ops = append(ops, op(key))
			}
			return retryTimeouts(ctx, func(ctx context.Context) error {
				_, err := client.Txn(ctx).Then(ops...).Commit()
				return err
			})
		})
	}
	return g.Wait()
}

// retryTimeouts repeats a write that etcd has timed out, as it does when gigabytes are loaded on a small machine.
func retryTimeouts(ctx context.Context, write func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := write(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if !strings.Contains(err.Error(), "request timed out") && !strings.Contains(err.Error(), "Raft Internal Error") {
			return err
		}
	}
}

// Read returns every key of one API, by a linearizable read. The v2 API leaves out hidden ones.
func (c *Cluster) Read(ctx context.Context, api cluster.API) (Data, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	data := Data{}
	if api == cluster.V2 {
		return data, c.readV2(ctx, data)
	}
	client, err := c.V3()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for from := "\x00"; ; {
		page, err := client.Get(ctx, from, clientv3.WithFromKey(), clientv3.WithLimit(20000))
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			data[string(kv.Key)], from = string(kv.Value), string(kv.Key)+"\x00"
		}
		if !page.More {
			return data, nil
		}
	}
}

type v2Node struct {
	Key, Value string
	Dir        bool
	Nodes      []v2Node
}

func (n v2Node) into(data Data) {
	if !n.Dir {
		data[n.Key] = n.Value
	}
	for _, child := range n.Nodes {
		child.into(data)
	}
}

func (c *Cluster) readV2(ctx context.Context, data Data) error {
	// Where no agent runs an etcd, the first master may have a plain one.
	i := max(0, slices.IndexFunc(c.Agents, func(a *Agent) bool { return len(a.Etcds()) > 0 }))
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, c.Agents[i].URL()+"/v2/keys/?recursive=true&quorum=true", nil)
	reply, err := (&http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	var out struct{ Node v2Node }
	if err := json.NewDecoder(reply.Body).Decode(&out); err != nil || reply.StatusCode != http.StatusOK {
		return fmt.Errorf("read the v2 keyspace: %s", reply.Status)
	}
	out.Node.into(data)
	return nil
}

// Missing returns the keys of want that d lacks, or has another value for.
func (d Data) Missing(want ...Data) (keys []string) {
	for _, data := range want {
		for key, value := range data {
			if got, ok := d[key]; !ok || got != value {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}
