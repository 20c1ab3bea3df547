package undo

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Undelete puts the keys of a scope back into a running etcd, with the very bytes that they had at a time.
// It keeps no note of its progress: it compares that time with the present, so any leader can repeat it.
type Undelete struct {
	cluster.UndeleteOptions
	History
	// Etcd is nil for etcd2.
	Etcd   *clientv3.Client
	Limits cluster.Limits
	// Scratch is a directory for the old values.
	Scratch string
	Cache   *Cache
}

// plan is the comparison of the past with the present.
type plan struct {
	Undelete
	past   *past
	report Report
	// writes are in order of key.
	writes []*write
	// leftOut are the Services that are gone, and cannot be put back.
	leftOut []string
}

// write is a key to put back.
type write struct {
	*oldKey
	// replaces is the revision of the value to overwrite, or zero if the key is gone.
	replaces int64
	placement
	outcome outcome
}

// Plan says what [Undelete.PutBack] would do now, and changes nothing.
func (u Undelete) Plan(ctx context.Context) (Report, error) {
	old, err := u.open(ctx)
	if err != nil {
		return Report{}, err
	}
	defer u.Cache.keep(old)
	p, err := u.compare(ctx, old)
	return p.report, err
}

// PutBack writes the keys, and returns a sentence that says what it did.
func (u Undelete) PutBack(ctx context.Context) (says string, err error) {
	old, err := u.open(ctx)
	if err != nil {
		return "", err
	}
	defer old.close()
	p, err := u.compare(ctx, old)
	if err != nil {
		return "", err
	}
	if names := p.report.Terminating; len(names) > 0 {
		return "", refuse("Kubernetes is deleting namespace %s, and would delete what is put back: run the command again, which waits for that",
			cluster.Some(names))
	}
	if err := p.carryOut(ctx); err != nil {
		return "", err
	}
	return p.account(), nil
}

func (u Undelete) open(ctx context.Context) (*past, error) {
	switch {
	case u.Etcd == nil:
		return nil, refuse(`etcd2 has no v3 keyspace, and undelete works only on that: use "etcd-pilot restore --to-time"`)
	case u.Scope == cluster.Scope{} || u.ToTime.IsZero():
		return nil, refuse("an undelete needs a time, and a namespace or a prefix")
	}
	if old := u.Cache.take(u.Scope, u.ToTime); old != nil {
		return old, nil
	}
	return u.readPast(ctx)
}

func (u Undelete) compare(ctx context.Context, old *past) (*plan, error) {
	p := &plan{Undelete: u, past: old, report: Report{
		Holds: old.holds, PutBack: []Object{}, Overwrite: []Object{}, Changed: []Object{}, Warnings: []string{},
	}}
	if len(old.keys) == 0 {
		return p, refuse(`%s held nothing at %s: check the name, and find a time before the deletion with "etcd-pilot log --deletes"`,
			u.Scope, cluster.FineStamp(u.ToTime))
	}
	for _, step := range []func(context.Context) error{
		p.findWrites, p.checkNamespaces, p.checkServices, p.checkDefinitions, p.checkVolumes, p.checkClaims, p.checkOwners,
	} {
		if err := step(ctx); err != nil {
			return p, err
		}
	}
	for _, w := range p.writes {
		if w.replaces == 0 {
			p.report.PutBack = append(p.report.PutBack, w.Object)
		} else {
			p.report.Overwrite = append(p.report.Overwrite, w.Object)
		}
	}
	return p, nil
}

func (p *plan) findWrites(ctx context.Context) error {
	keys := slices.Sorted(maps.Keys(p.past.keys))
	left, revisions := map[string]bool{}, map[string]int64{}
	err := p.readLive(ctx, keys, func(kv *mvccpb.KeyValue) error {
		k := p.past.keys[string(kv.Key)]
		then, err := p.past.value(k)
		switch {
		case bytes.Equal(then, kv.Value):
			left[k.Key] = true
			p.report.Unchanged++
		case p.Overwrite:
			revisions[k.Key] = kv.ModRevision
		default:
			left[k.Key] = true
			p.report.Changed = append(p.report.Changed, k.Object)
		}
		return err
	})
	for _, key := range keys {
		if !left[key] {
			p.writes = append(p.writes, &write{oldKey: p.past.keys[key], replaces: revisions[key]})
		}
	}
	return err
}

// willWrite reports whether a key is among those to put back.
func (p *plan) willWrite(key string) bool {
	_, found := slices.BinarySearchFunc(p.writes, key, func(w *write, key string) int { return strings.Compare(w.Key, key) })
	return found
}

func (p *plan) warn(format string, args ...any) {
	p.report.Warnings = append(p.report.Warnings, fmt.Sprintf(format, args...))
}

// account says what became of the writes.
func (p *plan) account() string {
	var done Tally
	var overwritten int
	var taken, ownerless []string
	for _, w := range p.writes {
		switch w.outcome {
		case written:
			done.Add(w.Object)
			if w.replaces != 0 {
				overwritten++
			}
		case overtaken:
			taken = append(taken, w.String())
		case orphaned:
			ownerless = append(ownerless, w.String())
		case unwritten:
		}
	}
	says := "put back " + done.String()
	if overwritten > 0 {
		says += fmt.Sprintf(", %d of them over a later value", overwritten)
	}
	if len(taken) > 0 {
		says += "; left what had been created again meanwhile: " + cluster.Some(taken)
	}
	if len(ownerless) > 0 {
		says += "; left out what that had owned: " + cluster.Some(ownerless)
	}
	if len(p.leftOut) > 0 {
		says += "; left out, since an address or a port is taken: " + cluster.Some(p.leftOut)
	}
	return says
}
