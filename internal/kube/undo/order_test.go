package undo

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// writesOf takes keys below the registry, each followed by its value, in the order in which they were created.
func writesOf(pairs ...string) (writes []*write) {
	for pair := range slices.Chunk(pairs, 2) {
		k := &oldKey{Object: ParseKey(registry + pair[0]), created: int64(len(writes)), size: int64(len(pair[1]))}
		k.fields = readFields(k.resource, []byte(pair[1]))
		writes = append(writes, &write{oldKey: k})
	}
	return writes
}

func TestTheOrderSuitsKubernetesControllers(t *testing.T) {
	var got []string
	for _, w := range arrange(writesOf(
		"persistentvolumes/disk", object("v"),
		"pods/shop/adopted", object("p", "ReplicaSet web-1 r"),
		"secrets/shop/password", "k8s:enc:",
		"configmaps/shop/of-encrypted", object("o", "Toy secret t"),
		"statefulsets/shop/db", object("s"),
		"deployments/shop/web", object("d"),
		"example.com/toys/shop/secret", "k8s:enc:",
		"persistentvolumeclaims/shop/data-db-0", object("c"),
		"replicasets/shop/web-1", object("r", "Deployment web d"),
		"pods/shop/db-0", object("q", "StatefulSet db s"),
		"namespaces/shop", object("n"),
		"configmaps/shop/kube-root-ca.crt", "k8s:enc:",
		"serviceaccounts/shop/default", object("a"),
		string(definitions)+"/toys.example.com", object("crd"),
	)) {
		got = append(got, fmt.Sprint(w.round(), " ", w.Name, " with ", w.root.Name))
	}
	equal(t, strings.Join(got, "\n"), `0 toys.example.com with toys.example.com
0 shop with shop
0 default with shop
0 kube-root-ca.crt with shop
0 data-db-0 with data-db-0
0 password with password
0 db with db
0 db-0 with db
0 web with web
0 web-1 with web
0 secret with secret
0 of-encrypted with secret
0 disk with disk
1 adopted with web`)
}

func TestAVolumeNeverComesBeforeItsClaim(t *testing.T) {
	var got []string
	for _, w := range arrange(writesOf(
		"persistentvolumes/disk", object("v"),
		"persistentvolumes/local", object("l", "Node one n"),
		"minions/one", object("n"),
		"deployments/shop/web", object("d"),
		"replicasets/shop/web-1", object("r", "Deployment web d"),
		"pods/shop/web-1-a", object("p", "ReplicaSet web-1 r"),
		"persistentvolumeclaims/shop/scratch", object("c", "Pod web-1-a p"),
	)) {
		got = append(got, w.Name)
	}
	equal(t, strings.Join(got, " "), "one web web-1 web-1-a scratch disk local")
}

func TestOwnersComeFirstAndShareTheirTransaction(t *testing.T) {
	for seed := range uint64(30) {
		rng, n := rand.New(rand.NewPCG(seed, 0)), 400
		values := make([][]string, n)
		for i := range values {
			var owners []string
			for range min(i, rng.IntN(3)) {
				owners = append(owners, fmt.Sprintf("Pod o %d", rng.IntN(i)))
			}
			values[i] = []string{fmt.Sprint("pods/shop/", i), object(fmt.Sprint(i), owners...) + strings.Repeat(" ", rng.IntN(1<<(seed%16)))}
		}
		rng.Shuffle(n, func(i, j int) { values[i], values[j] = values[j], values[i] })
		arranged := arrange(writesOf(slices.Concat(values...)...))
		for i, w := range arranged {
			for _, owner := range w.after {
				if slices.Index(arranged, owner) > i || len(owner.owners) > 0 && owner.round() >= w.round() {
					t.Fatalf("seed %d: %s does not come long enough after its owner %s", seed, w.Object, owner.Object)
				}
			}
		}
		batches := transactions(arranged, cluster.DefaultLimits)
		equal(t, slices.Equal(slices.Concat(batches...), arranged), true)
		for i, batch := range batches {
			first, last := batch[0], batch[len(batch)-1]
			if len(batch) > txnOps || i+1 < len(batches) && batches[i+1][0].root == last.root && first.root != last.root {
				t.Fatalf("seed %d: transaction %d has %d writes, and ends within those of %s", seed, i, len(batch), last.root.Object)
			}
		}
	}
}

func TestACircleOfOwnersEnds(t *testing.T) {
	equal(t, len(arrange(writesOf("pods/x/a", object("a", "Pod b b"), "pods/x/b", object("b", "Pod a a", "Pod b b")))), 2)
}
