package main

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history", Short: "List past operations, repairs and outages, oldest first, with who asked", Args: cobra.NoArgs,
		Example: "  etcd-pilot history",
	}
	asJSON := jsonFlag(cmd)
	onlyOperations := cmd.Flags().Bool("operations", false, "leave out outages, and commands that led to no operation")
	// Scripts take the last entry for what their command has just done, so the JSON has commands only on request.
	withCommands := cmd.Flags().Bool("commands", false, "with --json, also list commands that led to no operation")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		history, err := o.History(cmd.Context())
		if err != nil {
			return err
		}
		history = slices.DeleteFunc(history, func(e operator.Entry) bool {
			return *onlyOperations && !e.IsOperation() || *asJSON && !*withCommands && e.Kind == operator.KindCommand
		})
		if *asJSON {
			return printJSON(cmd, history)
		}
		printHistory(cmd.OutOrStdout(), history)
		return nil
	})
	return cmd
}

func printHistory(w io.Writer, history []operator.Entry) {
	rows := [][]string{{"STARTED", "TOOK", "KIND", "RESULT", "WRITE GAP", "ASKED BY", "WHAT"}}
	for _, h := range history {
		took := max(0, h.Ended.Sub(h.Started)).Round(100 * time.Millisecond).String()
		rows = append(rows, []string{
			cluster.Stamp(h.Started), either(h.Kind == operator.KindCommand, "-", took), string(h.Kind), plan.ResultText(h.Result, h.Reason),
			cmp.Or(gap(h.Outcome), "-"), cmp.Or(cluster.Plain(h.AskedBy), "-"), h.Why + prefixed(": ", h.Reason),
		})
	}
	table(w, rows)
}
