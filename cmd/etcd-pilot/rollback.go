package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

const stopControllers = "Stop kube-controller-manager and kube-scheduler on every master first, and start them afterwards: " +
	"one that is left running acts on what it had cached before."

// rollback is the rollback of one cluster, planned but not yet requested.
type rollback struct {
	operator.Operator
	plan.RollbackEffect
	to *cluster.Previous
}

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rollback", Short: "Return to the previous generation's data and version", Args: cobra.NoArgs,
		Long: "Rollback undoes the last switchover, restore or deep downgrade, and sets the version key to match.\n" +
			"kube-apiserver has one storage backend for main and events, so a switchover is undone on both, with --with.",
		Example: "  etcd-pilot rollback\n  etcd-pilot rollback --store s3://my-bucket/etcd/main --with s3://my-bucket/etcd/events",
	}
	g := destructiveFlags(cmd)
	with := cmd.Flags().StringSlice("with", nil, "the store of another cluster of the same kube-apiserver, to roll back too")
	alone := cmd.Flags().Bool("alone", false, "go ahead although kube-apiserver could then not write to one of its clusters")
	cmd.Flags().Bool("past-upgrades", false, "go ahead although the version has been changed since the previous generation ended")
	cmd.MarkFlagsMutuallyExclusive("with", "alone")
	cmd.MarkFlagsMutuallyExclusive("with", "gone")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		own, err := prepareRollback(cmd, o)
		switch {
		case err != nil:
			return err
		case len(*with) > 0:
			return rollBackTogether(cmd, g, own, *with)
		case own.Split != "" && !*alone:
			return fmt.Errorf("nothing was done: kube-apiserver has one storage backend, "+
				"and this cluster would need %s while %s does not. "+
				"Roll back both with --with and the other cluster's store, or add --alone", own.Backend, own.Split)
		}
		consequence := own.consequence()
		if own.Backend != "" {
			consequence += fmt.Sprintf("\nkube-apiserver then needs --storage-backend=%s, "+
				"and so does every other etcd cluster that it uses.", own.Backend)
		}
		return g.ask(cmd, o, own.request(), consequence+"\n"+stopControllers)
	})
	return cmd
}

func prepareRollback(cmd *cobra.Command, o operator.Operator) (rollback, error) {
	record, _, err := control.ReadRecord(cmd.Context(), o.Store)
	if err != nil {
		return rollback{}, err
	}
	if record == nil || record.Previous == nil {
		return rollback{}, errors.New("there is no earlier generation to roll back to: " +
			"to return to an earlier version, use set-version")
	}
	if past, _ := cmd.Flags().GetBool("past-upgrades"); !past {
		if err := checkNoUpgradeSince(record); err != nil {
			return rollback{}, err
		}
	}
	r := rollback{Operator: o, to: record.Previous}
	published, err := o.Status(cmd.Context())
	if err == nil && published.View != nil {
		r.RollbackEffect = plan.ForeseeRollback(*published.View)
	}
	return r, err
}

// checkNoUpgradeSince refuses a rollback that is probably meant to undo a rolling change of version. Such a change
// makes no new generation, so the rollback would go back further than the user expects.
func checkNoUpgradeSince(r *cluster.Record) error {
	before, p := r.Current.Began, r.Previous
	for _, o := range r.History {
		if o.Started.After(p.Ended) && slices.Contains(o.Stages, cluster.StageRoll) && o.Result == cluster.Done && o.From != o.To {
			before = o.From
		}
	}
	_, now := r.Current.Versions()
	if before.IsZero() || before == now {
		return nil
	}
	return fmt.Errorf("nothing was done: the last change of version, to %s, was made in place, "+
		`and the way back from it is "etcd-pilot set-version %s", which loses nothing. `+
		"A rollback would return to generation %d, which ended at %s (%s): add --past-upgrades if that is meant",
		now, before, p.ID, cluster.Stamp(p.Ended), ago(p.Ended))
}

func (r rollback) request() cluster.Request {
	return cluster.Request{Kind: cluster.AskRollback, Generation: r.to.ID}
}

func (r rollback) consequence() string {
	since := r.to.Ended
	if taken, ok := r.to.Backup.Time(); ok && !r.to.Final { // its last state has not been saved
		since = taken
	}
	caveat := ""
	if r.to.Partial {
		caveat = " Its backup is of a member that may have lagged, so earlier writes may be missing too."
	}
	return fmt.Sprintf("Rolling back returns to generation %d on etcd %s, and discards every write since %s (%s).%s%s",
		r.to.ID, r.to.Version, cluster.Stamp(since), ago(since), caveat, backedUpFirst)
}

// rollBackTogether checks every cluster before it changes any. The main cluster goes last, because its commit
// restarts the apiserver.
func rollBackTogether(cmd *cobra.Command, g destructive, own rollback, stores []string) error {
	all := []rollback{own}
	for _, url := range stores {
		s, err := store.Open(cmd.Context(), strings.TrimSpace(url))
		if err != nil {
			return err
		}
		other, err := prepareRollback(cmd, operator.Operator{Store: s, Asker: own.Asker})
		switch {
		case err != nil:
			return fmt.Errorf("nothing was done: in %s, %w", s.URL(), err)
		case slices.ContainsFunc(all, func(r rollback) bool { return r.Store.URL() == s.URL() }):
			return usagef("%s is named twice: give --with the other cluster's store", s.URL())
		case other.Backend != own.Backend:
			return fmt.Errorf("nothing was done: %s and %s would not return to the same storage backend: "+
				"roll back only the one that differs", own.Store.URL(), s.URL())
		case other.Main:
			all = append(all, other)
		default:
			all = slices.Insert(all, 0, other)
		}
	}
	var lines []string
	for _, r := range all {
		lines = append(lines, r.Store.URL()+": "+r.consequence())
	}
	if err := confirm(cmd, *g.yes, strings.Join(append(lines, stopControllers), "\n")); err != nil {
		return err
	}
	for i, r := range all {
		err := g.waiting.ask(cmd, r.Operator, r.request())
		if err != nil && i > 0 {
			return fmt.Errorf("%s is rolled back, and %s is not: %w", all[i-1].Store.URL(), r.Store.URL(), err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", r.Store.URL(), err)
		}
	}
	return nil
}
