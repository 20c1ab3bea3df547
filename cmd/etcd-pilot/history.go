package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history", Short: "List past operations, oldest first", Args: cobra.NoArgs,
		Example: "  etcd-pilot history",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		record, _, err := control.ReadRecord(cmd.Context(), o.Store)
		history := []cluster.Outcome{}
		if record != nil {
			history = append(history, record.History...)
		} else if err == nil {
			_, err = o.Status(cmd.Context())
		}
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, history)
		}
		rows := [][]string{{"STARTED", "TOOK", "KIND", "RESULT", "WRITE GAP", "WHAT"}}
		for _, h := range history {
			took := h.Ended.Sub(h.Started).Round(100 * time.Millisecond).String()
			rows = append(rows, []string{
				cluster.Stamp(h.Started), took, string(h.Kind), string(h.Result), cmp.Or(gap(h), "-"), h.Why + prefixed(": ", h.Reason),
			})
		}
		table(cmd.OutOrStdout(), rows)
		return nil
	})
	return cmd
}
