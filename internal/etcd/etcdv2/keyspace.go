// Package etcdv2 reads and writes the v2 keyspace on disk: in a member's raft snapshot and log.
//
// The v2 API hides keys that begin with "_" and remembers only 1,000 events, so it cannot give an
// exact copy. This package replays the log instead, through a tree that behaves as etcd's does.
// The tree is our own because today's etcd library no longer behaves as etcd2 did, and holds
// several copies of the data while it loads.
package etcdv2

import (
	"container/heap"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// userRoot holds the keys that clients see. etcd keeps its member list beside it, under "/0".
const userRoot = "/1"

// instant is Unix time in nanoseconds, with zero for never.
type instant int64

func (i instant) time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i)).UTC()
}

type node struct {
	name              string
	parent            *node
	children          map[string]*node // nil for a key
	value             value
	created, modified uint64
	expires           instant
}

func (n *node) isDir() bool { return n.children != nil }

func (n *node) path() string {
	if n.parent == nil {
		return ""
	}
	return n.parent.path() + "/" + n.name
}

// walk yields n and all below it, parents first, in order of name.
func (n *node) walk(yield func(*node) bool) bool {
	if !yield(n) {
		return false
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if !n.children[name].walk(yield) {
			return false
		}
	}
	return true
}

// Node is a key or a directory, as clients name it.
type Node struct {
	Path, Value       string
	Dir               bool
	Created, Modified uint64
	// Expires is the node's own expiry. Ends is the earliest expiry of the node and the directories above it.
	// The zero time means never.
	Expires, Ends time.Time
}

func (n *node) export() Node {
	ends := n.expires
	for at := n.parent; at != nil; at = at.parent {
		if at.expires != 0 && (ends == 0 || at.expires < ends) {
			ends = at.expires
		}
	}
	return Node{
		Path: strings.TrimPrefix(n.path(), userRoot), Value: n.value.String(), Dir: n.isDir(),
		Created: n.created, Modified: n.modified, Expires: n.expires.time(), Ends: ends.time(),
	}
}

// Keyspace is a v2 store. It is not safe for concurrent use.
type Keyspace struct {
	root   *node
	index  uint64
	timers timers
	values *valueFile
	// OnChange, if set, is called with every path that a replayed request may have changed. Cleared is
	// true when whatever was at and below that path was removed, even if it is then created again.
	OnChange func(path string, cleared bool)
	// FixedDirectories makes an update of a directory fail, as it does on 3.5.
	FixedDirectories bool
}

// New returns an empty keyspace.
func New() *Keyspace {
	k := &Keyspace{root: &node{children: map[string]*node{}}}
	for _, name := range []string{"0", "1"} {
		k.root.children[name] = &node{name: name, parent: k.root, children: map[string]*node{}}
	}
	return k
}

// Index is the v2 index: the number of changes so far.
func (k *Keyspace) Index() uint64 { return k.index }

// Nodes yields every key and directory, hidden ones too, parents first.
func (k *Keyspace) Nodes() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for _, n := range k.all() {
			if !yield(n.export()) {
				return
			}
		}
	}
}

// all yields the same nodes as Nodes, with their paths, and does not read their values.
func (k *Keyspace) all() iter.Seq2[string, *node] {
	return func(yield func(string, *node) bool) {
		top := k.find(userRoot)
		top.walk(func(n *node) bool { return n == top || yield(strings.TrimPrefix(n.path(), userRoot), n) })
	}
}

// Below yields the key or directory at a path, and all in it.
func (k *Keyspace) Below(p string) iter.Seq[Node] {
	return func(yield func(Node) bool) {
		if top := k.find(userRoot + p); top != nil {
			top.walk(func(n *node) bool { return yield(n.export()) })
		}
	}
}

// Get returns the key or directory at a path.
func (k *Keyspace) Get(p string) (Node, bool) {
	if n := k.find(userRoot + p); n != nil {
		return n.export(), true
	}
	return Node{}, false
}

func (k *Keyspace) find(p string) *node {
	n := k.root
	for name := range strings.SplitSeq(p, "/") {
		if name != "" && n != nil {
			n = n.children[name]
		}
	}
	return n
}

// attached reports whether n is still in the tree: neither it nor a directory above it has been removed.
func (k *Keyspace) attached(n *node) bool {
	for ; n.parent != nil; n = n.parent {
		if n.parent.children[n.name] != n {
			return false
		}
	}
	return true
}

func (k *Keyspace) changed(top *node, cleared bool) {
	if k.OnChange == nil || !strings.HasPrefix(top.path(), userRoot+"/") {
		return
	}
	top.walk(func(n *node) bool {
		k.OnChange(strings.TrimPrefix(n.path(), userRoot), cleared && n == top)
		return true
	})
}

func readOnly(p string) bool { return p == "/" || p == "/0" || p == userRoot }

// create makes a node and any directories above it. With replace, it takes the place of a key.
func (k *Keyspace) create(p string, dir bool, text []byte, expires instant, replace bool) {
	if readOnly(p) {
		return
	}
	next, parent := k.index+1, k.root
	above, name := path.Split(p)
	for step := range strings.SplitSeq(above, "/") {
		switch child := parent.children[step]; {
		case step == "":
		case child == nil:
			parent = k.attach(parent, &node{name: step, children: map[string]*node{}, created: next, modified: next})
		case child.isDir():
			parent = child
		default:
			return
		}
	}
	if old := parent.children[name]; old != nil && (!replace || old.isDir()) {
		return
	} else if old != nil && dir {
		k.changed(old, true)
	}
	n := &node{name: name, value: storeValue(k.values, text), created: next, modified: next}
	if dir {
		n.value, n.children = value{}, map[string]*node{}
	}
	if expires < year2000 {
		expires = 0
	}
	k.setExpiry(k.attach(parent, n), expires)
	k.index = next
}

// year2000 is the earliest expiry that etcd accepts. It treats an earlier one as none.
const year2000 = instant(946684800 * time.Second)

func (k *Keyspace) attach(parent, n *node) *node {
	n.parent, n.name = parent, strings.Clone(n.name) // a substring would keep the whole path in memory
	parent.children[n.name] = n
	k.changed(n, false)
	return n
}

// update changes a node in place. A directory takes only a new expiry, and keeps its index.
func (k *Keyspace) update(n *node, text []byte, expires instant) {
	k.index++
	if !n.isDir() {
		n.value, n.modified = storeValue(k.values, text), k.index
	}
	k.setExpiry(n, expires)
	k.changed(n, n.isDir())
}

func (k *Keyspace) remove(n *node) {
	k.index++
	k.changed(n, true)
	delete(n.parent.children, n.name)
}

func (k *Keyspace) setExpiry(n *node, at instant) {
	n.expires = at
	if at != 0 {
		heap.Push(&k.timers, timer{at, n})
	}
}

func (k *Keyspace) expire(now instant) {
	for len(k.timers) > 0 && k.timers[0].at <= now {
		t := heap.Pop(&k.timers).(timer)
		if t.node.expires == t.at && k.attached(t.node) {
			k.remove(t.node)
		}
	}
}

// uniqueName is the name that a POST gives to its key.
func (k *Keyspace) uniqueName() string { return fmt.Sprintf("%020d", k.index+1) }

// A timer is left in the heap when its node is changed or removed, and ignored when it comes up.
type timer struct {
	at   instant
	node *node
}

type timers []timer

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].at < t[j].at }
func (t timers) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) }
func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
