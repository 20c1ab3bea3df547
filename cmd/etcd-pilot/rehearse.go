package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// rehearse adds a rehearsal to a plan. One that fails blocks it.
func (w *waiting) rehearse(cmd *cobra.Command, o operator.Operator, f *plan.Forecast) error {
	remark(cmd, "the leader runs etcd %s on a copy of the newest backup", f.To)
	return w.withProgress(cmd, o, func(ctx context.Context, o operator.Operator) (err error) {
		o.Progress = nil
		if f.Rehearsal, err = o.Rehearse(ctx, f.To); err == nil && f.Rehearsal.Problem != "" {
			f.Blockers = append(f.Blockers, "the rehearsal failed: "+f.Rehearsal.Problem)
		}
		return err
	})
}

func printRehearsal(w io.Writer, r *cluster.Rehearsal) {
	if r == nil || r.Problem != "" {
		return
	}
	fmt.Fprintf(w, "rehearsal: on %s, etcd %s started on backup %s in %s, and served all its %d keys (%s); the whole took %s\n",
		r.Member, r.Version, r.Backup, time.Duration(r.StartMs)*time.Millisecond, r.Keys, cluster.Size(r.Bytes),
		time.Duration(r.TookMs)*time.Millisecond)
	if len(r.DroppedFlags) > 0 {
		fmt.Fprintf(w, "rehearsal: etcd %s does not have %s, and would run without\n", r.Version, cluster.List(r.DroppedFlags))
	}
}
