package cluster

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"
)

// Table is a map of a few entries, in order of key. JSON shows it as an object. It is for what the planner reads
// dozens of times in every turn, where hashing and copying took a fifth of the simulator's time.
type Table[K ~string, V any] []Entry[K, V]

// Entry is one key of a [Table], with its value.
type Entry[K ~string, V any] struct {
	Key   K
	Value V
}

// Find returns the value of a key, or nil.
func (t Table[K, V]) Find(key K) *V {
	for i := range t {
		if t[i].Key == key {
			return &t[i].Value
		}
	}
	return nil
}

// Get returns the value of a key, or the zero value.
func (t Table[K, V]) Get(key K) (value V) {
	if found := t.Find(key); found != nil {
		return *found
	}
	return value
}

// All visits the entries in order.
func (t Table[K, V]) All() iter.Seq2[K, *V] {
	return func(yield func(K, *V) bool) {
		for i := range t {
			if !yield(t[i].Key, &t[i].Value) {
				return
			}
		}
	}
}

// Set changes the table in place, as assigning to a map does.
func (t *Table[K, V]) Set(key K, value V) {
	at, found := slices.BinarySearchFunc(*t, key, func(e Entry[K, V], key K) int { return cmp.Compare(e.Key, key) })
	if found {
		(*t)[at].Value = value
	} else {
		*t = slices.Insert(*t, at, Entry[K, V]{key, value})
	}
}

// MarshalJSON implements [json.Marshaler].
func (t Table[K, V]) MarshalJSON() ([]byte, error) {
	object := make(map[K]*V, len(t))
	for key, value := range t.All() {
		object[key] = value
	}
	return json.Marshal(object)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Table[K, V]) UnmarshalJSON(raw []byte) error {
	var object map[K]V
	err := json.Unmarshal(raw, &object)
	*t = nil
	for key, value := range object {
		t.Set(key, value)
	}
	return err
}
