package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
)

func usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "usage", Short: "Show bytes, keys and writes by kind and namespace, and what has grown", Args: cobra.NoArgs,
		Long: "Usage reads only the store. Its sizes are those of keys and values. etcd's database is larger, " +
			"since it also keeps all that was written since its last compaction.",
		Example: "  etcd-pilot usage --since 6h",
	}
	cmd.Flags().String("since", "1h", "count growth and writes from this time"+timeForms)
	asJSON := jsonFlag(cmd)
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		since, err := timeFlag(cmd, "since")
		if err != nil {
			return err
		}
		done := s.display.showWork("counting keys and writes")
		u, err := undo.History{Repo: s.Repo, Live: s.AwaitJournal(cmd.Context(), since)}.Usage(cmd.Context(), since)
		done()
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, u)
		}
		printUsage(cmd, u)
		return nil
	})
	return cmd
}

func printUsage(cmd *cobra.Command, u undo.Usage) {
	total := u.Total
	say(cmd, "%s and %s at %s", cluster.Keys(total.Keys), cluster.Size(total.Bytes), cluster.Stamp(u.Until))
	say(cmd, "in the %s before: %s, %s, and %d writes of %s", u.Until.Sub(u.Since).Round(time.Second),
		signedKeys(total.KeysGrown), signedSize(total.BytesGrown), total.Writes, cluster.Size(total.BytesWritten))
	kind := func(s undo.Share) string { return cluster.Plain(s.Kind) }
	namespace := func(s undo.Share) string { return cmp.Or(cluster.Plain(s.Namespace), "(none)") }
	both := func(s undo.Share) string { return kind(s) + prefixed(" in ", cluster.Plain(s.Namespace)) }
	printShares(cmd, "KIND", 10, u.Kinds, kind)
	printShares(cmd, "NAMESPACE", 10, u.Namespaces, namespace)
	printShares(cmd, "GREW MOST", 5, leading(u.Groups, func(s undo.Share) int64 { return s.BytesGrown }), both)
	printShares(cmd, "WRITTEN MOST", 5, leading(u.Groups, func(s undo.Share) int64 { return s.BytesWritten }), both)
	for _, text := range u.Omitted {
		remark(cmd, "warning: %s", text)
	}
}

// leading returns the shares that have any of a measure, those with the most first.
func leading(shares []undo.Share, measure func(undo.Share) int64) []undo.Share {
	shares = slices.DeleteFunc(slices.Clone(shares), func(s undo.Share) bool { return measure(s) <= 0 })
	slices.SortStableFunc(shares, func(a, b undo.Share) int { return cmp.Compare(measure(b), measure(a)) })
	return shares
}

func printShares(cmd *cobra.Command, heading string, most int, shares []undo.Share, name func(undo.Share) string) {
	if len(shares) == 0 {
		return
	}
	rows := [][]string{{heading, "KEYS", "SIZE", "GROWTH", "WRITES/S", "WRITTEN"}}
	for _, s := range shares[:min(len(shares), most)] {
		rows = append(rows, []string{
			name(s), fmt.Sprint(s.Keys), cluster.Size(s.Bytes), signedSize(s.BytesGrown),
			fmt.Sprintf("%.2f", s.WritesPerSecond), cluster.Size(s.BytesWritten),
		})
	}
	say(cmd, "")
	table(cmd.OutOrStdout(), rows)
	if len(shares) > most {
		say(cmd, "and %d more, which --json lists", len(shares)-most)
	}
}

func signedKeys(keys int64) string {
	return either(keys < 0, "-", "+") + cluster.Keys(max(keys, -keys))
}

func signedSize(bytes int64) string {
	return either(bytes < 0, "-", "+") + cluster.Size(max(bytes, -bytes))
}
