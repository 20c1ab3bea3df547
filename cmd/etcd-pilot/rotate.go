package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

func rotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rotate", Short: "Take the next step in replacing the CAs, and say what to do before the one after it", Args: cobra.NoArgs,
		Example: "  etcd-pilot pki rotate --pki-dir /etc/etcd-pilot/pki",
	}
	dir := cmd.Flags().String("pki-dir", "", `the cluster's CAs; the first step makes new ones in its folder "next"`)
	options := trustFlags(cmd, "the old CA")
	cmd.Flags().BoolVar(&options.Abort, "abort", false, "go back to the old CAs, while the members' certificates are still from those")
	w := waitFlags(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		if err := checkTrustFlags(options); err != nil {
			return err
		}
		view, err := o.Reread(cmd.Context())
		if err != nil {
			return err
		}
		if *dir != "" && !options.Abort && needsNewCAs(view) {
			created, err := pki.InitNext(*dir)
			if created {
				say(cmd, `made new CAs in %s: copy that folder into --pki-dir on every master; then run "etcd-pilot pki rotate" again`,
					pki.NextDir(*dir))
			}
			if created || err != nil {
				return err
			}
		}
		return w.askForStep(cmd, o, cluster.Request{Kind: cluster.AskRotateCAs, Trust: *options})
	})
	return cmd
}

// needsNewCAs reports whether a rotation could begin, and no master has CAs for one. Otherwise the leader says what to do.
func needsNewCAs(v *cluster.View) bool {
	return !v.Local.Record.Rotation.UnderWay() && !slices.ContainsFunc(append([]*cluster.Report{&v.Self}, v.Peers...),
		func(r *cluster.Report) bool { return r.CAs.Own == "" || r.CAs.Next != "" })
}

// trustFlags declares the flags of a command whose last step shuts out the clients that still use what.
func trustFlags(cmd *cobra.Command, what string) *cluster.TrustOptions {
	options := &cluster.TrustOptions{}
	cmd.Flags().DurationVar(&options.UnusedFor, "unused-for", cluster.DefaultUnusedFor,
		"how long no client must have used "+what+" before the last step")
	cmd.Flags().BoolVar(&options.Force, "force", false, "take the last step even if that shuts clients out")
	return options
}

func checkTrustFlags(options *cluster.TrustOptions) error {
	if options.UnusedFor <= 0 {
		return usagef("--unused-for must be more than 0s: to go on whoever is connected, use --force")
	}
	return nil
}

// askForStep is ask without the statuses from before and after the operation, which would only repeat the answer.
func (w *waiting) askForStep(cmd *cobra.Command, o operator.Operator, request cluster.Request) error {
	if w.noWait {
		return w.ask(cmd, o, request)
	}
	ctx, done := w.showProgress(cmd, &o)
	show := o.Progress
	o.Progress = func(s cluster.Status) {
		if s.Operation != nil || s.Stale {
			show(s)
		}
	}
	answer, err := o.Ask(ctx, request, true)
	done()
	if err == nil {
		say(cmd, "%s", answer)
	}
	return err
}
