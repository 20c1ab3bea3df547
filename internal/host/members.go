package host

import (
	"context"
	"slices"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/forward"
)

func (a *agent) askMembers(ctx context.Context, e node.AskMembers) node.MembersAnswered {
	asking := ctx
	if e.Within > 0 {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, e.Within)
		defer cancel()
	}
	answer := node.MembersAnswered{For: e.For, Serving: a.serving(asking, e.Others)}
	if p := a.processes.get(e.Own); p != nil {
		answer.Own = p.client.Health(ctx)
	}
	return answer
}

// dial returns a client of the member itself, even while its client port leads to another.
func (a *agent) dial(m node.Member) (*etcd.Client, error) {
	if m.Forwards {
		return etcd.DialThrough(forward.DialMember, m.URL, m.URL, m.Version, a.secure)
	}
	return etcd.Dial(m.URL, m.Version, a.secure)
}

// ask returns a member's health. It also checks who answers, since the client port of a master whose agent is unreachable
// may lead to another member.
func (a *agent) ask(ctx context.Context, m node.Member) cluster.Health {
	client, err := a.dial(m)
	if err != nil {
		return cluster.Health{Problem: err.Error()}
	}
	defer client.Close()
	health := client.Health(ctx)
	if listed, _ := health.Self(); listed.Name != "" && listed.Name != m.Name {
		return cluster.Health{Problem: "its client port leads to " + string(listed.Name)}
	}
	return health
}

// serving asks members afresh, and returns the IDs of those that answer a linearizable read.
func (a *agent) serving(ctx context.Context, members []node.Member) []cluster.MemberID {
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

// handOver moves raft's leadership away from a member that has it, which spares the cluster an election.
func (a *agent) handOver(ctx context.Context, from node.Member, to cluster.MemberID) {
	if client, err := a.dial(from); err == nil {
		defer client.Close()
		_ = client.HandOver(ctx, to)
	}
}

func (a *agent) enableDowngrade(ctx context.Context, through *etcd.Client, j *node.RunJob) error {
	var members []*etcd.Client
	for _, m := range j.Members {
		client, err := a.dial(m)
		if err != nil {
			return err
		}
		defer client.Close()
		members = append(members, client)
	}
	return through.EnableDowngrade(ctx, j.Stage.Version, members)
}
