package plan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// This file keeps a change from shutting out clients that the masters' client ports have seen lately: safety rule 11.

// seenClient is a client, and the master whose port it dialled.
type seenClient struct {
	cluster.Client
	on cluster.Name
}

func (p *planner) oldClients(within time.Duration) (seen []seenClient) {
	for _, r := range p.reports {
		for _, client := range r.OldClients.Latest {
			if client.Idle < within {
				seen = append(seen, seenClient{client, r.Name})
			}
		}
	}
	return seen
}

// describeClients lists clients for a message. The status leaves the times out, or it would change every second.
func (p *planner) describeClients(seen []seenClient, withTimes bool) string {
	var all []string
	for _, c := range seen {
		who, when := "a client", ""
		if c.Name != "" {
			who = cluster.Quote(c.Name)
		} else if p.record.Rotation.UnderWay() {
			who = "a client whose certificate could not be seen"
		}
		if withTimes && c.Idle == 0 {
			when = ", connected now"
		} else if withTimes {
			when = fmt.Sprintf(", %s ago", c.Idle.Round(time.Second))
		}
		all = append(all, fmt.Sprintf("%s (from %s to %s%s)", who, c.Address, c.on, when))
	}
	return cluster.Some(all)
}

// stillUsed says why something cannot be taken from the clients yet, or returns "".
func (p *planner) stillUsed(what string, options cluster.TrustOptions, advice string) string {
	unusedFor := cmp.Or(options.UnusedFor, cluster.DefaultUnusedFor)
	unwatched := where(p.members(), func(name cluster.Name) bool { return p.report(name).OldClients.Watched < unusedFor })
	switch users := p.oldClients(unusedFor); {
	case options.Force:
	case len(users) > 0:
		return fmt.Sprintf("%s may still be needed by %s: %s; ask again once it has been unused for %s, or add --force to shut them out",
			what, p.describeClients(users, true), advice, unusedFor)
	case len(unwatched) > 0:
		return fmt.Sprintf("the client port of %s has been watched for less than %s, so clients may still need %s: "+
			"ask again later, or add --force", cluster.List(unwatched), unusedFor, what)
	}
	return ""
}
