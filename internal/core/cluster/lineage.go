package cluster

import (
	"slices"
	"strings"
)

// Lineage names the clusters that one was restored in place of, each time that every record was lost. It has their
// UIDs, oldest first and separated by spaces. Backups carry it, since nothing else outlasts such a loss.
type Lineage string

// Has reports whether a cluster is among them.
func (l Lineage) Has(uid UID) bool {
	return l != "" && slices.Contains(strings.Fields(string(l)), string(uid))
}

// With adds the latest, and keeps no more than a few.
func (l Lineage) With(uid UID) Lineage {
	const most = 8
	all := append(strings.Fields(string(l)), strings.Fields(string(uid))...)
	return Lineage(strings.Join(all[max(0, len(all)-most):], " "))
}

// Replaced reports whether this record's cluster was restored in place of another, directly or not.
func (r *Record) Replaced(uid UID) bool { return r.Replaces == uid || r.Lineage.Has(uid) }
