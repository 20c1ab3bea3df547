package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

func lifecycleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set-lifecycle", Short: "Add the store's lifecycle rules to its bucket, and keep the bucket's other rules",
		Example: "  etcd-pilot set-lifecycle --store s3://my-bucket/etcd/main", Args: cobra.NoArgs,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be set and kept, and change nothing")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		rules, err := store.MergeLifecycle(cmd.Context(), o.Store, *dryRun)
		if err != nil {
			return err
		}
		kept, set := "kept", "set"
		if *dryRun {
			kept, set = "would keep", "would set"
		}
		var lines strings.Builder
		for _, id := range rules.Kept {
			fmt.Fprintln(&lines, kept, cluster.Quote(id))
		}
		for _, id := range rules.Set {
			fmt.Fprintln(&lines, set, cluster.Quote(id))
		}
		for _, id := range rules.Harmful {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: the rule %s deletes or archives current objects in %s, "+
				"backups among them: narrow it to other prefixes\n", cluster.Quote(id), o.Store.URL())
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), lines.String())
		return err
	})
	return cmd
}
