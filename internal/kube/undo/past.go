package undo

import (
	"cmp"
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd/etcdv3"
)

// past is what an undelete needs to know of its time. It does not change once it has been read.
type past struct {
	scope cluster.Scope
	time  time.Time
	// holds describes the data for a person.
	holds string
	// keys are those in the scope. Their values lie in a file, which has no name and so cannot be left behind.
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

// cacheLife is how long an operator may take to confirm before the data has to be downloaded again.
const cacheLife = 10 * time.Minute

// Cache keeps what was read for a plan until it is carried out. The zero Cache is empty.
type Cache struct {
	mu     sync.Mutex
	past   *past
	expiry *time.Timer
}

// take empties the cache, and returns what it held if that is of this scope and time.
func (c *Cache) take(scope cluster.Scope, t time.Time) *past {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.past
	c.past = nil
	if p == nil || !c.expiry.Stop() {
		return nil
	}
	if p.scope != scope || !p.time.Equal(t) {
		p.close()
		return nil
	}
	return p
}

func (c *Cache) keep(p *past) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.past != nil && c.expiry.Stop() {
		c.past.close()
	}
	c.past = p
	c.expiry = time.AfterFunc(cacheLife, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.close()
		if c.past == p {
			c.past = nil
		}
	})
}
