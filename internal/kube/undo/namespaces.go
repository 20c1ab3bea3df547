package undo

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// checkNamespaces looks at each namespace that has keys in the scope, as it was then and as it is now.
func (p *plan) checkNamespaces(ctx context.Context) error {
	// affected has every such namespace. It is true for one that was asked for by name, or that has keys to put back.
	affected := map[string]bool{}
	for _, k := range p.past.keys {
		affected[k.home()] = k.home() == p.Namespace
	}
	for _, w := range p.writes {
		affected[w.home()] = true
	}
	delete(affected, "")
	names := slices.Sorted(maps.Keys(affected))
	var keys []string
	for _, name := range names {
		keys = append(keys, namespaces.key("", name))
	}
	live, err := p.liveFields(ctx, keys)
	if err != nil {
		return err
	}
	for _, name := range names {
		key := namespaces.key("", name)
		then, existed := p.past.namespaces[name]
		now, exists := live[key]
		switch wasTerminating := !then.deleting.IsZero(); {
		case wasTerminating && affected[name]:
			return refuse("namespace %s was already being deleted at %s, so Kubernetes would delete it again: "+
				"the last time before that is --to-time %s",
				cluster.Plain(name), cluster.FineStamp(p.ToTime), cluster.FineStamp(p.lastCovered(ctx, p.lastActive(ctx, name, then))))
		case wasTerminating: // A namespace that is stuck terminating must not block an undelete that writes nothing in it.
		case !now.deleting.IsZero():
			p.report.Terminating = append(p.report.Terminating, cluster.Plain(name))
		case !affected[name] || !existed:
		case !exists && !p.willWrite(key):
			p.warn(`namespace %s is gone, and nothing can be created in it: put it back too, with --namespace %[1]s`, cluster.Plain(name))
		case !then.readable:
			p.warn("Namespace %s is encrypted, so it is not known whether it was being deleted then, or is now: "+
				"if it goes again, give an earlier time", cluster.Plain(name))
		}
	}
	return nil
}

// lastActive returns the moment before a Namespace was marked for deletion. It searches the journal, because the
// deletionTimestamp is only to the second, and by an apiserver's clock.
func (p *plan) lastActive(ctx context.Context, name string, then fields) time.Time {
	key, about := namespaces.key("", name), earlier(then.deleting, p.ToTime)
	var marked time.Time
	since, until := about.Add(-cluster.ClockSlack), earlier(about.Add(cluster.ClockSlack), p.ToTime)
	_, err := p.Repo.Changes(ctx, since, until, func(c backup.Change) error {
		if c.Key != key || c.Deleted {
			return nil
		}
		value, err := c.Value()
		switch f := readFields(namespaces, value); {
		case f.deleting.IsZero(): // it has been put back since an earlier deletion
			marked = time.Time{}
		case marked.IsZero():
			marked = c.Time
		}
		return err
	})
	if err != nil || marked.IsZero() {
		return about.Add(-time.Second)
	}
	return marked.Add(-time.Millisecond)
}
