package host

import (
	"cmp"
	"slices"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

// oldClients lists the most recent clients that the last step of a CA rotation, or of enabling TLS, would shut out. old
// returns a client's name, and whether it is one of those.
func oldClients(all forward.Clients, old func(forward.Client) (string, bool)) cluster.OldClients {
	const most = 10 // so that a report stays small
	found := cluster.OldClients{Watched: all.Watched}
	slices.SortFunc(all.Seen, func(a, b forward.Client) int {
		return cmp.Or(cmp.Compare(a.Idle, b.Idle), a.Address.Compare(b.Address), cmp.Compare(len(b.Certificates), len(a.Certificates)))
	})
	for _, seen := range all.Seen {
		name, isOld := old(seen)
		// One without a name adds nothing to a later one from the same address.
		listed := func(c cluster.Client) bool { return c.Address == seen.Address && (c.Name == name || name == "") }
		if isOld && len(found.Latest) < most && !slices.ContainsFunc(found.Latest, listed) {
			found.Latest = append(found.Latest, cluster.Client{Address: seen.Address, Name: name, Idle: seen.Idle})
		}
	}
	return found
}
