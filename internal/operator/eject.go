package operator

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Eject asks the leader to hand the cluster back, unless that has been done. It returns how to run each member
// whose agent is still there.
func (o Operator) Eject(ctx context.Context) (members map[cluster.Name]cluster.PlainEtcd, err error) {
	p, err := o.Status(ctx)
	if err != nil {
		return nil, err
	}
	if !isEjected(p) || p.Operation != nil {
		if _, err := o.Ask(ctx, cluster.Request{Kind: cluster.AskEject}, true); err != nil {
			return nil, err
		}
		if p, err = o.Status(ctx); err != nil {
			return nil, err
		}
	}
	if !isEjected(p) {
		return nil, errors.New("the cluster has been resumed meanwhile: run the command again")
	}
	members = map[cluster.Name]cluster.PlainEtcd{}
	for _, r := range append(p.View.Peers, &p.View.Self) {
		if _, err := cluster.ParseName(string(r.Name)); err == nil && r.Plain != nil && r.Plain.Problem == "" {
			members[r.Name] = *r.Plain
		}
	}
	return members, nil
}

func isEjected(p cluster.Published) bool {
	return p.View != nil && p.View.Local.Record != nil && p.View.Local.Record.Ejected
}
