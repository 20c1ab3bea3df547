package undo

import (
	"sync"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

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
