package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

func undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undelete", Short: "Put back the keys of a namespace or a prefix that were there at a time, and are gone", Args: cobra.NoArgs,
		Long: "Undelete shows what it will do and asks. The leader then takes a backup, and writes the old values into the running etcd, " +
			"so that objects keep their UIDs. Nothing stops, and nothing else changes.\n" +
			"It waits for a namespace that Kubernetes is still deleting. It can be interrupted, and run again.",
		Example: "  etcd-pilot undelete --namespace shop --to-time 10m --dry-run\n" +
			"  etcd-pilot undelete --prefix /registry/secrets/shop/ --to-time 2026-01-02T03:04:05Z",
	}
	var options cluster.UndeleteOptions
	required(cmd, "to-time", "put the keys back as they were at this time"+timeForms)
	cmd.Flags().BoolVar(&options.Overwrite, "overwrite", false, "also put back the keys that have changed since")
	dryRun := cmd.Flags().Bool("dry-run", false, "name every key that would be put back, and change nothing")
	asJSON := cmd.Flags().Bool("json", false, "with --dry-run, print JSON")
	scope, w, yes := scopeFlags(cmd), waitFlags(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) (err error) {
		if options.Scope, err = scope(); err != nil {
			return err
		}
		if options.ToTime, err = timeFlag(cmd, "to-time"); err != nil {
			return err
		}
		switch {
		case (options.Namespace == "") == (options.Prefix == ""):
			return usagef("give --namespace or --prefix, and only one of them")
		case *asJSON && !*dryRun:
			return usagef("--json needs --dry-run")
		}
		report, err := w.undeletePlan(cmd, o, options, !*dryRun)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd, report)
		case *dryRun || len(report.PutBack)+len(report.Overwrite) == 0:
			say(cmd, "%s", describeUndelete(report, *dryRun))
			return nil
		}
		if err := confirm(cmd, *yes, describeUndelete(report, false)+"\nA backup is taken first, and etcd goes on serving."); err != nil {
			return err
		}
		return w.ask(cmd, o, cluster.Request{Kind: cluster.AskUndelete, Undelete: options})
	})
	return cmd
}

// undeletePlan asks the leader for a plan and, if wait is set, again until no namespace in it is being deleted.
func (w *waiting) undeletePlan(
	cmd *cobra.Command, o operator.Operator, options cluster.UndeleteOptions, wait bool,
) (report undo.Report, err error) {
	ctx, done := w.showProgress(cmd, &o)
	defer done()
	show, doing := o.Progress, fmt.Sprintf("reading %s as of %s", options.Scope, cluster.FineStamp(options.ToTime))
	o.Progress = func(cluster.Status) { show(cluster.Status{Phase: cluster.Working, Reason: doing}) }
	for {
		fresh, err := o.UndeletePlan(ctx, options)
		switch {
		case ctx.Err() != nil && len(report.Terminating) > 0:
			return report, fmt.Errorf(`nothing was done: Kubernetes is still deleting namespace %s: `+
				`"kubectl describe namespace %s" says what for`, cluster.Some(report.Terminating), report.Terminating[0])
		case ctx.Err() != nil:
			return report, fmt.Errorf(`nothing was done: the leader was still %s`, doing)
		}
		report = fresh
		if err != nil || !wait || len(report.Terminating) == 0 {
			return report, err
		}
		doing = "waiting until Kubernetes has finished deleting namespace " + cluster.Some(report.Terminating)
		pause.For(ctx, time.Second)
	}
}

func describeUndelete(r undo.Report, all bool) string {
	lines := slices.Concat(
		[]string{"from " + r.Holds + ":"},
		objectLines("to put back", "+", r.PutBack, all),
		objectLines("to overwrite", "~", r.Overwrite, all),
		objectLines("changed since, and left alone without --overwrite", "~", r.Changed, all))
	if r.Unchanged > 0 {
		lines = append(lines, fmt.Sprint("unchanged: ", r.Unchanged))
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	if len(r.Terminating) > 0 {
		lines = append(lines, "warning: Kubernetes is still deleting namespace "+cluster.Some(r.Terminating)+
			": an undelete waits for that, and then has more to put back")
	} else if len(r.PutBack)+len(r.Overwrite) == 0 {
		lines = append(lines, "there is nothing to put back")
	}
	return strings.Join(lines, "\n")
}
