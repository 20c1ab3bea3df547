package undo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// The checks in this file warn of what an undelete cannot fix.

func (p *plan) writesOf(r resource) (some []*write) {
	for _, w := range p.writes {
		if w.resource == r {
			some = append(some, w)
		}
	}
	return some
}

// allocations returns a Service's addresses and node ports, which no two Services may share.
func (f fields) allocations() (all []string) {
	for _, address := range f.addresses {
		all = append(all, "address "+cluster.Plain(address))
	}
	for _, port := range f.nodePorts {
		all = append(all, fmt.Sprint("node port ", port))
	}
	return all
}

// checkServices leaves out a Service whose address or node port another has now, since it would take that one's traffic.
func (p *plan) checkServices(ctx context.Context) error {
	old := p.writesOf(services)
	if len(old) == 0 {
		return nil
	}
	holders := map[string]Object{}
	err := p.eachLive(ctx, services, func(o Object, f fields) {
		for _, allocation := range f.allocations() {
			holders[allocation] = o
		}
	})
	out, owners, encrypted := map[string]bool{}, map[uid]bool{}, 0
	for _, w := range old {
		var taken []string
		var named Object
		for _, allocation := range w.allocations() {
			switch holder, held := holders[allocation]; {
			case !held || holder.Key == w.Key:
			case holder == named:
				taken = append(taken, "its "+allocation)
			default:
				taken, named = append(taken, fmt.Sprintf("%s has its %s", holder, allocation)), holder
			}
		}
		if len(taken) > 0 {
			p.warn("%s is left out, since %s now: create it again, or delete the other and repeat the undelete", w.Object, cluster.List(taken))
			out[w.Key], out[endpoints.key(w.Namespace, w.Name)], owners[w.uid] = true, true, true
			p.leftOut = append(p.leftOut, w.String())
		}
		if !w.readable {
			encrypted++
		}
	}
	if encrypted > 0 {
		p.warn("it is not known whether addresses and node ports are still free for %s", count(encrypted, "encrypted Service"))
	}
	p.writes = slices.DeleteFunc(p.writes, func(w *write) bool {
		return out[w.Key] || len(w.owners) == 1 && owners[w.owners[0].UID]
	})
	return err
}

// checkDefinitions warns of custom resources whose CustomResourceDefinition is gone.
func (p *plan) checkDefinitions(ctx context.Context) error {
	needed := map[string]int{}
	for _, w := range p.writes {
		if key := definitions.key("", w.Kind); p.past.definitions[w.Kind] && !p.willWrite(key) {
			needed[key]++
		}
	}
	keys := slices.Sorted(maps.Keys(needed))
	live, err := p.liveFields(ctx, keys)
	for _, key := range keys {
		if now, exists := live[key]; !exists || !now.deleting.IsZero() {
			p.warn("%s is gone, so Kubernetes does not serve %s: install it again, or put it back with --prefix %s",
				ParseKey(key), count(needed[key], "object"), cluster.Plain(key))
		}
	}
	return err
}

// checkVolumes warns of claims whose volume is gone, or is now bound to another claim.
func (p *plan) checkVolumes(ctx context.Context) error {
	var bound []*write
	var keys []string
	encrypted := 0
	for _, w := range p.writesOf(claims) {
		if key := volumes.key("", w.volume); w.volume != "" && !p.willWrite(key) {
			bound, keys = append(bound, w), append(keys, key)
		} else if !w.readable {
			encrypted++
		}
	}
	live, err := p.liveFields(ctx, keys)
	for _, w := range bound {
		volume := ParseKey(volumes.key("", w.volume))
		switch now, exists := live[volume.Key]; {
		case !exists || !now.deleting.IsZero():
			p.warn("%s has lost %s, and etcd never held the files on it: if the disk still exists, put the volume back afterwards, with --prefix %s",
				w.Object, volume, cluster.Plain(volume.Key))
		case now.claim.UID != "" && now.claim.UID != w.uid:
			p.warn("%s has lost %s, which is now bound to another claim, %s", w.Object, volume, cluster.Quote(now.claim.Name))
		}
	}
	if encrypted > 0 {
		p.warn("it is not known whether there is still a volume for %s", count(encrypted, "encrypted PersistentVolumeClaim"))
	}
	return err
}

// checkClaims warns of a volume that comes back without its claim. Kubernetes releases it at once, and may then delete its disk.
func (p *plan) checkClaims(ctx context.Context) error {
	var alone []*write
	var keys []string
	for _, w := range p.writesOf(volumes) {
		if key := claims.key(w.claim.Namespace, w.claim.Name); w.claim.UID != "" && !p.willWrite(key) {
			alone, keys = append(alone, w), append(keys, key)
		}
	}
	live, err := p.liveFields(ctx, keys)
	for _, w := range alone {
		claim := ParseKey(claims.key(w.claim.Namespace, w.claim.Name))
		if now, exists := live[claim.Key]; !exists || now.readable && now.uid != w.claim.UID {
			p.warn("%s has lost %s, so Kubernetes will release it, and delete its disk if its reclaim policy says so: put the claim back first",
				w.Object, claim)
		}
	}
	return err
}

// ownerKeys returns the keys at which an owner may be. A reference gives the kind, and a key has the plural.
func (p *plan) ownerKeys(w *write, owner reference) (keys []string) {
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	for r := range p.past.resources {
		if r.kind() == owner.Kind || strings.HasPrefix(string(r), group+"/") {
			keys = append(keys, r.key(w.Namespace, owner.Name), r.key("", owner.Name))
		}
	}
	return keys
}

// checkOwners warns of the objects that Kubernetes will delete again.
func (p *plan) checkOwners(ctx context.Context) error {
	restored := map[uid]bool{}
	for _, w := range p.writes {
		restored[w.uid] = true
	}
	var owned []*write
	var keys, finishing []string
	isRestored := func(owner reference) bool { return restored[owner.UID] }
	for _, w := range p.writes {
		if !w.deleting.IsZero() {
			finishing = append(finishing, w.String())
		} else if w.Kind != "" && len(w.owners) > 0 && !slices.ContainsFunc(w.owners, isRestored) {
			owned = append(owned, w)
			for _, owner := range w.owners {
				keys = append(keys, p.ownerKeys(w, owner)...)
			}
		}
	}
	live, err := p.liveFields(ctx, keys)
	var ownerless []string
	for _, w := range owned {
		mayExist := func(owner reference) bool {
			return slices.ContainsFunc(p.ownerKeys(w, owner), func(key string) bool {
				if p.willWrite(key) {
					return !p.past.keys[key].readable
				}
				now, exists := live[key]
				return exists && (!now.readable || now.uid == owner.UID)
			})
		}
		if !slices.ContainsFunc(w.owners, mayExist) {
			ownerless = append(ownerless, fmt.Sprintf("%s (of %s)", w.Object, cluster.Plain(w.owners[0].Kind+" "+w.owners[0].Name)))
		}
	}
	if len(ownerless) > 0 {
		p.warn("Kubernetes will delete again what has an owner that is gone, or has been created anew: %s", cluster.Some(ownerless))
	}
	if len(finishing) > 0 {
		p.warn("Kubernetes will go on deleting what it was deleting at that time: %s", cluster.Some(finishing))
	}
	return err
}
