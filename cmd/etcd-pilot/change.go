package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

func supportedVersion(typed string) (cluster.Version, error) {
	v, err := control.ParseVersion(typed)
	if err == nil && !v.Supported() {
		err = errors.New(v.Unsupported())
	}
	return v, err
}

func checkSize(cmd *cobra.Command, members int) error {
	err := control.CheckMembers(int64(members))
	if err == nil && members%2 == 0 {
		remark(cmd, "warning: an even size tolerates no more failures than the odd size below it")
	}
	return err
}

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Short: "Write the cluster spec into a store that has none", Args: cobra.NoArgs,
		Example: "  etcd-pilot init --store s3://my-bucket/etcd/main --members 3 --version 3.5.36",
	}
	members := cmd.Flags().Int("members", 0, "how many members the cluster has")
	_ = cmd.MarkFlagRequired("members")
	typed := required(cmd, "version", "its exact etcd version")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		version, err := supportedVersion(*typed)
		if err = errors.Join(err, checkSize(cmd, *members)); err != nil {
			return err
		}
		wrote, err := o.Init(cmd.Context(), cluster.Spec{Members: *members, Version: version})
		if wrote {
			say(cmd, `%s now specifies %s at %s: start "etcd-pilot agent" on each master`,
				o.Store.URL(), cluster.Members(*members), version)
		} else if err == nil {
			say(cmd, "%s already has this spec", o.Store.URL())
		}
		return err
	})
	return cmd
}

func setVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set-version VERSION", Short: "Write the version key, unless the plan is blocked, and wait", Args: oneArgument,
		Example: "  etcd-pilot set-version 3.6.17",
	}
	w := waitFlags(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		version, err := supportedVersion(args[0])
		if err != nil {
			return err
		}
		f, err := o.Plan(cmd.Context(), version)
		if errors.Is(err, operator.ErrNoLeader) {
			remark(cmd, "no leader has published a status recently, so the plan will be checked when one does")
		} else if err = errors.Join(err, blockedBy(f.Blockers)); err != nil {
			return fmt.Errorf("the version key is unchanged\n%w", err)
		}
		if err := control.WriteVersion(cmd.Context(), o.Store, version); err != nil {
			return err
		}
		remark(cmd, "%s is now %s", control.VersionKey, version)
		o.Written.Version = version
		return w.untilReady(cmd, o, version)
	})
	return cmd
}

func setMembersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set-members N", Short: "Grow or shrink the cluster, and wait", Args: oneArgument,
		Example: "  etcd-pilot set-members 5    # after starting two more agents",
	}
	w, yes := waitFlags(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		members, err := strconv.Atoi(args[0])
		if err != nil {
			return usagef("%s is not a number of members", cluster.Quote(args[0]))
		}
		if err := checkSize(cmd, members); err != nil {
			return err
		}
		now, _ := o.Status(cmd.Context()) // writing the spec reports a store that cannot be read
		if was := len(now.Members); tolerated(members) < tolerated(was) {
			consequence := fmt.Sprintf("With %s the cluster survives the loss of %d; with %d it survives the loss of %d.",
				cluster.Members(members), tolerated(members), was, tolerated(was))
			if err := confirmOnTerminal(cmd, *yes, consequence); err != nil {
				return err
			}
		}
		if err := o.SetMembers(cmd.Context(), members); err != nil {
			return err
		}
		o.Written.Members = members
		return w.untilReady(cmd, o, cluster.Version{})
	})
	return cmd
}

// tolerated is how many of its members a cluster can lose.
func tolerated(members int) int { return members - cluster.Quorum(members) }

// simpleRequests returns the commands that send the leader a request with no arguments and no confirmation.
func simpleRequests() (commands []*cobra.Command) {
	for _, c := range []struct {
		kind  cluster.RequestKind
		short string
	}{
		{cluster.AskSwitchover, "Move the data of an etcd 3.x from the v2 keyspace to v3, at the same version"},
		{cluster.AskRetry, "Try a failed operation again, and wait; one that discards data must be requested again instead"},
		{cluster.AskPause, "Stop a roll before its next member, and start no operation, not even a repair; backups continue"},
		{cluster.AskResume, "Let the leader start operations again, after a pause, a held rollout or an eject"},
	} {
		cmd := &cobra.Command{Use: string(c.kind), Short: c.short, Example: "  etcd-pilot " + string(c.kind), Args: cobra.NoArgs}
		w := waitFlags(cmd)
		cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
			if err := w.ask(cmd, o, cluster.Request{Kind: c.kind}); err != nil || c.kind != cluster.AskRetry {
				return err
			}
			return w.untilReady(cmd, o, cluster.Version{})
		})
		commands = append(commands, cmd)
	}
	return commands
}
