package main

import (
	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func tlsCommand() *cobra.Command {
	enable := &cobra.Command{
		Use: "enable", Short: "Take the next step from plain HTTP to mutual TLS, and say what to do before the one after it", Args: cobra.NoArgs,
		Example: "  etcd-pilot tls enable",
	}
	options := trustFlags(enable, "plain HTTP")
	w := waitFlags(enable)
	enable.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		if err := checkTrustFlags(options); err != nil {
			return err
		}
		view, err := o.Reread(cmd.Context())
		if err != nil {
			return err
		}
		if plan.UsesOnlyTLS(view) && view.Local.Record.Operation == nil {
			say(cmd, "the cluster uses TLS already, for peers and for clients")
			return nil
		}
		return w.askForStep(cmd, o, cluster.Request{Kind: cluster.AskEnableTLS, Trust: *options})
	})
	return parentCommand("tls", "Move a cluster from plain HTTP to mutual TLS", enable)
}
