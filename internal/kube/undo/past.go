package undo

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// past is the keyspace at the time that an undelete goes back to. It does not change once it has been read.
type past struct {
	scope cluster.Scope
	time  time.Time
	// holds describes the data for a person.
	holds string
	// keys are those in the scope. Their values are in an unlinked file, so that a crash leaves nothing behind.
	keys   map[string]*oldKey
	values *os.File
	// ttls has the time to live of each lease, in seconds.
	ttls map[int64]int64

	// The rest is about the whole keyspace: its Namespaces, the names of its CustomResourceDefinitions, and its resources.
	namespaces  map[string]fields
	definitions map[string]bool
	resources   map[resource]bool
}

// oldKey is a key as it was.
type oldKey struct {
	Object
	fields
	created, lease int64
	offset, size   int64
}

func (p *past) close() { _ = p.values.Close() }

func (p *past) value(k *oldKey) ([]byte, error) {
	value := make([]byte, k.size)
	_, err := p.values.ReadAt(value, k.offset)
	return value, err
}

func (u Undelete) readPast(ctx context.Context) (*past, error) {
	db, err := u.at(ctx, u.ToTime)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	p := &past{
		scope: u.Scope, time: u.ToTime, holds: db.Holds, keys: map[string]*oldKey{},
		namespaces: map[string]fields{}, definitions: map[string]bool{}, resources: map[resource]bool{},
	}
	if p.values, err = os.CreateTemp(u.Scratch, "undelete"); err != nil {
		return nil, err
	}
	if err := cmp.Or(os.Remove(p.values.Name()), p.fill(db.path)); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *past) fill(db string) (err error) {
	if p.ttls, err = etcdv3.Leases(db); err != nil {
		return err
	}
	var end int64
	var writeErr error
	_, err = etcdv3.Read(db, func(kv etcdv3.KeyValue, deleted bool) {
		o := ParseKey(string(kv.Key))
		p.noteSurroundings(o, kv.Value, deleted)
		if deleted {
			delete(p.keys, o.Key)
		} else if o.In(p.scope) && writeErr == nil {
			p.keys[o.Key] = &oldKey{Object: o, created: kv.Create, lease: kv.Lease, offset: end, size: int64(len(kv.Value))}
			end += int64(len(kv.Value))
			_, writeErr = p.values.Write(kv.Value)
		}
	})
	if err = cmp.Or(err, writeErr); err != nil {
		return err
	}
	for _, k := range p.keys {
		value, err := p.value(k)
		if err != nil {
			return err
		}
		k.fields = readFields(k.resource, value)
	}
	return nil
}

// noteSurroundings records what the checks need to know about a key, whether or not it is in the scope.
func (p *past) noteSurroundings(o Object, value []byte, deleted bool) {
	if !p.resources[o.resource] {
		p.resources[resource(strings.Clone(string(o.resource)))] = true
	}
	switch {
	case o.resource == definitions:
		p.definitions[o.Name] = !deleted
	case o.resource == namespaces && deleted:
		delete(p.namespaces, o.Name)
	case o.resource == namespaces:
		p.namespaces[o.Name] = readFields(namespaces, value)
	}
}
