package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func memberCommand() *cobra.Command {
	return parentCommand("member", "Restart, rebuild or remove one member, or ask whether its master can be rebooted",
		memberRequest("restart", cluster.AskMemberRestart, "Restart one member's etcd, if quorum holds without it", ""),
		memberRequest("rebuild", cluster.AskMemberRebuild, "Give one member fresh data from the others, if quorum holds without it",
			"%s leaves the cluster, and joins again with the others' data. Until then the cluster tolerates one failure fewer."),
		memberRequest("remove", cluster.AskMemberRemove, "Take one member out, if quorum holds without it; a spare agent takes its place",
			"%s leaves the cluster for good. Until another agent joins, the cluster may tolerate one failure fewer."),
		canStopCommand(),
	)
}

// memberRequest makes a command that sends a request about one member. With a consequence, it asks for confirmation on a terminal.
func memberRequest(name string, kind cluster.RequestKind, short, consequence string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Args: oneArgument, Example: "  etcd-pilot member " + name + " master-b"}
	w, yes := waitFlags(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		member, err := cluster.ParseName(args[0])
		if err == nil && consequence != "" {
			err = confirmOnTerminal(cmd, *yes, fmt.Sprintf(consequence, member))
		}
		if err != nil {
			return err
		}
		return w.ask(cmd, o, cluster.Request{Kind: kind, Member: member})
	})
	return cmd
}

func canStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "can-stop NAME", Short: "Exit 0 if that master can be rebooted now; change nothing", Args: oneArgument,
		Example: "  etcd-pilot member can-stop master-b && ssh master-b reboot",
	}
	w, asJSON := timeoutFlag(cmd), jsonFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		member, err := cluster.ParseName(args[0])
		if err != nil {
			return err
		}
		ctx, cancel := w.limit(cmd)
		defer cancel()
		verdict, err := o.CanStop(ctx, member)
		switch {
		case err != nil:
			return err
		case *asJSON:
			err = printJSON(cmd, verdict)
		case verdict.CanStop:
			say(cmd, "yes: %s", verdict.Reason)
		}
		if !verdict.CanStop {
			return cmp.Or(err, errors.New("no: "+verdict.Reason))
		}
		return err
	})
	return cmd
}
