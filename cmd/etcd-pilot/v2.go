package main

import (
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func v2Command() *cobra.Command {
	subcommand := func(kind cluster.RequestKind, short, consequence string) *cobra.Command {
		use := strings.TrimPrefix(string(kind), "v2-")
		cmd := &cobra.Command{
			Use: use + " PREFIX", Short: short, Args: oneArgument,
			Example: "  etcd-pilot v2 " + use + " /coreos.com/network",
		}
		w, yes := waitFlags(cmd), yesFlag(cmd)
		cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
			prefix := path.Clean("/" + strings.TrimSpace(args[0]))
			if prefix == "/" || len(prefix) > 1024 || cluster.Plain(prefix) != prefix {
				return usagef("%s is not a prefix, such as /coreos.com/network", cluster.Quote(args[0]))
			}
			if err := confirm(cmd, *yes, fmt.Sprintf(consequence, prefix)); err != nil {
				return err
			}
			return w.ask(cmd, o, cluster.Request{Kind: kind, Prefix: prefix})
		})
		return cmd
	}
	return parentCommand("v2", "Move or delete a v2 prefix that is no longer in keepV2",
		subcommand(cluster.AskMoveV2, "Move a prefix's keys from v2 to v3 as they are, after a backup",
			"After a backup, the keys under %s move to v3, and clients that speak only v2 no longer see them."),
		subcommand(cluster.AskDropV2, "Delete a prefix's keys from v2, after a backup",
			"After a backup, every key under %s is deleted from the v2 keyspace."))
}
