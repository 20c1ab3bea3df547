package undo

import (
	"cmp"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Kubernetes' controllers see each write at once, and that decides the order.
//
// The garbage collector deletes an object whose owner is absent, so owners come first. But an owner's controller makes
// new dependents, often under the old names, if it finds none. So an owner and its dependents share a transaction.
//
// That holds only for an owner that has no owner itself. The collector remembers the UIDs that it saw deleted, and never
// expects them back. If it meets a Pod before that Pod's ReplicaSet, it looks the ReplicaSet up, takes its Deployment for
// deleted, and removes it. So what a dependent owns comes in a later round, after a pause.

// placement is where a write stands among the others.
type placement struct {
	placed bool
	// after are its owners among the writes, and root is the one whose transaction it should share.
	after []*write
	root  *write
	// depth is the length of its chain of owners.
	depth int
}

func (w *write) round() int { return max(0, w.depth-1) }

// rank orders the objects that have no owner.
func (w *write) rank() int {
	switch r := w.resource; {
	case r == definitions:
		return 0
	case r == volumes: // a volume whose claim is absent is released, and its disk may be deleted
		return 4
	case w.Namespace == "":
		return 1
	case r == claims, r == endpoints, w.readable && (r == configMaps || r == secrets || r == serviceAccounts):
		return 2 // a controller may make these anew, as that of a StatefulSet does its claims
	}
	return 3
}

// compareRoots orders by rank, and then by age. An owner is nearly always older than what it owns, and age is the
// only hint of ownership that an encrypted object gives.
func compareRoots(a, b *write) int {
	return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.created, b.created), cmp.Compare(a.Key, b.Key))
}

// comesWithNamespace is true for what Kubernetes creates as soon as it sees a Namespace.
func (w *write) comesWithNamespace() bool {
	return w.resource == serviceAccounts && w.Name == "default" || w.resource == configMaps && w.Name == "kube-root-ca.crt"
}

// arrange returns the writes in the order in which they are made.
func arrange(writes []*write) []*write {
	type name struct{ namespace, name string }
	byUID, encrypted, homes := map[uid]*write{}, map[name][]*write{}, map[string]*write{}
	for _, w := range writes {
		if w.uid != "" {
			byUID[w.uid] = w
		} else if w.Kind != "" && !w.readable {
			encrypted[name{w.Namespace, w.Name}] = append(encrypted[name{w.Namespace, w.Name}], w)
		}
		if w.resource == namespaces {
			homes[w.Name] = w
		}
	}
	var deepestClaim int
	var place func(*write)
	place = func(w *write) {
		if w.placed { // this also ends a circle of owners
			return
		}
		w.placement = placement{placed: true, root: w, depth: min(len(w.owners), 1)}
		for _, owner := range w.owners {
			if known := byUID[owner.UID]; known != nil {
				w.after = append(w.after, known)
			} else {
				w.after = slices.Concat(w.after, encrypted[name{w.Namespace, owner.Name}], encrypted[name{"", owner.Name}])
			}
		}
		for i, owner := range w.after {
			place(owner)
			w.depth = max(w.depth, owner.depth+1)
			if i == 0 || compareRoots(owner.root, w.root) > 0 {
				w.root = owner.root
			}
		}
		if home := homes[w.Namespace]; home != nil && w.comesWithNamespace() && len(w.owners) == 0 {
			place(home)
			w.root, w.depth = home.root, max(home.depth, 1)
		}
		if w.resource == volumes { // it follows every claim, whatever owns either
			w.root, w.depth = w, max(w.depth, deepestClaim)
		}
	}
	for _, w := range writes {
		if w.resource == claims {
			place(w)
			deepestClaim = max(deepestClaim, w.depth)
		}
	}
	for _, w := range writes {
		place(w)
	}
	return slices.SortedFunc(slices.Values(writes), func(a, b *write) int {
		return cmp.Or(cmp.Compare(a.round(), b.round()), compareRoots(a.root, b.root), cmp.Compare(a.depth, b.depth), compareRoots(a, b))
	})
}

// transactions splits arranged writes into batches. Writes with the same root stay together, unless they do not fit in one.
func transactions(writes []*write, limits cluster.Limits) (all [][]*write) {
	const framing, mostBytes = 64, 1 << 20
	fit := func(some []*write) bool {
		if len(some) > txnOps {
			return false
		}
		var bytes int64
		for _, w := range some {
			bytes += 2*int64(len(w.Key)) + w.size + framing // the key is in the condition too
		}
		return bytes <= mostBytes && limits.Fits(bytes)
	}
	for len(writes) > 0 {
		n, whole := 1, 0
		for ; n < len(writes); n++ {
			if writes[n].root != writes[n-1].root {
				whole = n
			}
			if !fit(writes[:n+1]) {
				n = cmp.Or(whole, n)
				break
			}
		}
		all, writes = append(all, writes[:n]), writes[n:]
	}
	return all
}
