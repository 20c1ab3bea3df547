package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan [VERSION]", Args: cobra.MaximumNArgs(1),
		Short:   "Show what a change of version would take, and what blocks it; change nothing",
		Example: "  etcd-pilot plan --version 3.6.17",
	}
	cmd.Flags().String("version", "", "plan for this version instead of the desired version")
	rehearse := cmd.Flags().Bool("rehearse", false, "also run that version on a copy of the newest backup, on the leader's master")
	w, asJSON := timeoutFlag(cmd), jsonFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		if len(args) > 0 {
			_ = cmd.Flags().Set("version", args[0])
		}
		version, err := optionalVersion(cmd)
		if err != nil {
			return err
		}
		f, err := o.Plan(cmd.Context(), version)
		if err == nil && *rehearse {
			err = w.rehearse(cmd, o, &f)
		}
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd, f)
		} else {
			printForecast(cmd.OutOrStdout(), f)
		}
		return cmp.Or(err, blockedBy(f.Blockers))
	})
	return cmd
}

func blockedBy(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New("blocked: " + strings.Join(problems, "\nblocked: "))
}

func printForecast(w io.Writer, f plan.Forecast) {
	fmt.Fprintln(w, f.Summary)
	for i, step := range f.Steps {
		fmt.Fprintf(w, "%3d. %s\n", i+1, step.Does)
	}
	for _, m := range f.Manifests {
		fmt.Fprintf(w, "%s: %s, line %d%s\n  + %s\n", m.Member, m.Manifest, m.Line, prefixed("\n  - ", m.Before), m.After)
	}
	if f.WriteGap != "" {
		fmt.Fprintln(w, "write gap:", f.WriteGap)
	}
	for _, note := range f.Notes {
		fmt.Fprintln(w, "note:", note)
	}
	printRehearsal(w, f.Rehearsal)
	for _, blocker := range f.Blockers {
		fmt.Fprintln(w, "blocked:", blocker)
	}
}

// rehearse adds a rehearsal to a plan. A rehearsal that fails becomes one of the plan's blockers.
func (w *waiting) rehearse(cmd *cobra.Command, o operator.Operator, f *plan.Forecast) (err error) {
	remark(cmd, "the leader runs etcd %s on a copy of the newest backup", f.To)
	ctx, cancel := w.limit(cmd)
	defer cancel()
	f.Rehearsal, err = o.Rehearse(ctx, f.To)
	if err == nil && f.Rehearsal.Problem != "" {
		f.Blockers = append(f.Blockers, "the rehearsal failed: "+f.Rehearsal.Problem)
	}
	return err
}

func printRehearsal(w io.Writer, r *cluster.Rehearsal) {
	if r == nil || r.Problem != "" {
		return
	}
	fmt.Fprintf(w, "rehearsal: on %s, etcd %s started on backup %s in %s, and served its %s (%s); the whole took %s\n",
		r.Member, r.Version, r.Backup, time.Duration(r.StartMs)*time.Millisecond, cluster.Keys(r.Keys), cluster.Size(r.Bytes),
		time.Duration(r.TookMs)*time.Millisecond)
	if len(r.DroppedFlags) > 0 {
		fmt.Fprintf(w, "rehearsal: etcd %s does not have %s, and would run without\n", r.Version, cluster.List(r.DroppedFlags))
	}
}
