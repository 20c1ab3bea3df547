package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func calicoCommand() *cobra.Command {
	return parentCommand("calico", "Convert Calico 2.6's data to Calico 3's", calicoPlanCommand(), calicoConvertCommand(),
		calicoEnding(cluster.AskCalicoComplete, "Mark the converted data ready, and delete Calico 2's after a backup",
			`Every calico/node and CNI plugin must run Calico 3 by now: after this, "calico abort" no longer works.`),
		calicoEnding(cluster.AskCalicoAbort, "Resume Calico 2, and remove the converted data after a backup",
			"Any calico/node that was upgraded must go back to 2.6."))
}

// conversionFlags declares the flags that plan and convert share. The function that it returns builds the request.
func conversionFlags(cmd *cobra.Command) func(backupStore) (cluster.Request, error) {
	r := cluster.Request{Kind: cluster.AskCalicoConvert}
	from := cmd.Flags().String("from-backup", "", "convert the v2 keyspace in this backup, and not the cluster's own")
	cmd.Flags().BoolVar(&r.Calico.SkipUnreadable, "skip-unreadable", false, "leave out values that do not decode, and hidden keys")
	cmd.Flags().BoolVar(&r.Calico.Replace, "replace", false,
		"delete what the v3 keyspace holds under /calico, such as a plain copy of the old keys")
	return func(s backupStore) (cluster.Request, error) {
		if !cmd.Flags().Changed("from-backup") {
			return r, nil
		}
		b, err := s.Describe(cmd.Context(), backupName(*from))
		r.Backup = b.Name
		return r, err
	}
}

func (w *waiting) calicoPlan(cmd *cobra.Command, o operator.Operator, r cluster.Request) (calico.Report, error) {
	ctx, done := w.showProgress(cmd, &o)
	defer done()
	return o.CalicoPlan(ctx, r)
}

func calicoPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "plan", Short: "Show what a conversion would do with every key, and what blocks it; change nothing", Args: cobra.NoArgs,
		Example: "  etcd-pilot calico plan",
	}
	request, asJSON, w := conversionFlags(cmd), jsonFlag(cmd), timeoutFlag(cmd)
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		r, err := request(s)
		if err != nil {
			return err
		}
		report, err := w.calicoPlan(cmd, s.Operator, r)
		if err == nil && *asJSON {
			err = printJSON(cmd, report)
		} else if err == nil {
			printConversion(cmd.OutOrStdout(), report)
		}
		return errors.Join(err, blockedBy(report.Problems()))
	})
	return cmd
}

func printConversion(w io.Writer, r calico.Report) {
	fmt.Fprintf(w, "the data of Calico %s makes:\n", cluster.Quote(r.Version))
	for _, kind := range slices.Sorted(maps.Keys(r.Counts)) {
		fmt.Fprintf(w, "%7d %s\n", r.Counts[kind], kind)
	}
	for _, renamed := range r.Renamed {
		fmt.Fprintf(w, "renamed: %s becomes the %s %s\n", cluster.Plain(renamed.Key), renamed.Kind, cluster.Plain(renamed.Name))
	}
	list := func(word string, findings calico.Findings) {
		for _, f := range findings {
			fmt.Fprintf(w, "%s: %s\n", word, f)
		}
	}
	list("skipped", r.Skipped)
	list("dropped", r.Dropped)
	list("warning", r.Warnings)
	for _, problem := range r.Problems() {
		fmt.Fprintln(w, "blocked:", problem)
	}
}

func calicoConvertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "convert", Short: "Take a backup, pause Calico 2, and write its data as Calico 3's", Args: cobra.NoArgs,
		Long: "Convert takes a backup, pauses Calico 2, and writes its data into the v3 keyspace as Calico 3 reads it. " +
			"It can be run again.\n" +
			`Until "calico complete" or "calico abort", running pods keep their network, and new ones get none.`,
		Example: "  etcd-pilot calico convert\n  etcd-pilot calico convert --from-backup 2026-01-02T03:00:00Z-000001",
	}
	request, w, yes := conversionFlags(cmd), waitFlags(cmd), yesFlag(cmd)
	drain := cmd.Flags().Duration("drain", 15*time.Second, "how long address allocations in flight get to finish after the pause")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		if *drain < 0 || *drain > 10*time.Minute {
			return usagef("--drain is 0s to 10m, not %s", *drain)
		}
		r, err := request(s)
		r.Calico.Drain = *drain
		if err == nil && !w.noWait { // The leader checks too, but its answer has room for only a few problems.
			var report calico.Report
			report, err = w.calicoPlan(cmd, s.Operator, r)
			err = errors.Join(err, blockedBy(report.Problems()))
		}
		if err == nil && r.Calico.Replace {
			err = confirm(cmd, *yes, "Every key under /calico/ in the v3 keyspace is deleted first, after a backup.")
		}
		if err != nil {
			return err
		}
		return w.ask(cmd, s.Operator, r)
	})
	return cmd
}

// calicoEnding makes the complete or abort command. It asks for confirmation only on a terminal, because what it
// removes is still in the other keyspace and in a backup.
func calicoEnding(kind cluster.RequestKind, short, reminder string) *cobra.Command {
	use := strings.TrimPrefix(string(kind), "calico-")
	cmd := &cobra.Command{Use: use, Short: short, Example: "  etcd-pilot calico " + use, Args: cobra.NoArgs}
	w, yes := waitFlags(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		if err := confirm(cmd, *yes || !canAsk(), reminder); err != nil {
			return err
		}
		return w.ask(cmd, o, cluster.Request{Kind: kind})
	})
	return cmd
}
