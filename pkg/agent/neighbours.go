package agent

import (
	"context"
	"slices"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// neighbour is another member, as this one would dial it.
type neighbour struct {
	url     string
	version cluster.Version
}

func (a *agent) neighbour(name cluster.Name) neighbour {
	r := a.view.Local.Record
	assigned, node := r.Current.Assignment(name), r.Nodes[name]
	return neighbour{node.DirectURL(r.Schemes.Client, node.Ports(assigned.Standby).Client), assigned.Version}
}

// otherVoters returns the voters of the current generation, this member aside.
func (a *agent) otherVoters() (others []neighbour) {
	for _, name := range a.view.Local.Record.Current.Electorate() {
		if name != a.view.Self.Name {
			others = append(others, a.neighbour(name))
		}
	}
	return others
}

func (a *agent) ask(ctx context.Context, m neighbour) cluster.Health {
	client, err := etcd.Dial(m.url, m.version, a.secure)
	if err != nil {
		return cluster.Health{Problem: err.Error()}
	}
	defer client.Close()
	return client.Health(ctx)
}

// serving asks members afresh, and returns the IDs of those that answer a linearizable read.
func (a *agent) serving(ctx context.Context, members []neighbour) []cluster.MemberID {
	ids := make([]cluster.MemberID, len(members))
	var all sync.WaitGroup
	for i, m := range members {
		all.Go(func() {
			if h := a.ask(ctx, m); h.Serving {
				ids[i] = max(h.ID, 1) // one that shuts the agent out does not tell its ID
			}
		})
	}
	all.Wait()
	return slices.DeleteFunc(ids, func(id cluster.MemberID) bool { return id == 0 })
}

// handOver spares the cluster an election, if it can.
func (a *agent) handOver(ctx context.Context, from neighbour, healthy []cluster.MemberID) {
	if client, err := etcd.Dial(from.url, from.version, a.secure); err == nil {
		defer client.Close()
		if len(healthy) > 0 {
			_ = client.HandOver(ctx, healthy[0])
		}
	}
}
