package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// waiting has the flags of a command that waits for the leader.
type waiting struct {
	timeout time.Duration
	noWait  bool
	// awaited is the version that it waits for, if any.
	awaited cluster.Version
}

func timeoutFlag(cmd *cobra.Command) *waiting {
	w := &waiting{}
	cmd.Flags().DurationVar(&w.timeout, "timeout", 30*time.Minute, "how long to wait; 0 for no limit")
	return w
}

func waitFlags(cmd *cobra.Command) *waiting {
	w := timeoutFlag(cmd)
	cmd.Flags().BoolVar(&w.noWait, "no-wait", false, "return as soon as the change is requested")
	return w
}

// limit returns the command's context, under the timeout.
func (w *waiting) limit(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if w.timeout > 0 {
		return context.WithTimeout(cmd.Context(), w.timeout)
	}
	return context.WithCancel(cmd.Context())
}

// showProgress is limit, and also makes o show the cluster's progress while it waits. Call done before printing a result.
func (w *waiting) showProgress(cmd *cobra.Command, o *operator.Operator) (ctx context.Context, done func()) {
	ctx, cancel := w.limit(cmd)
	p := newProgress(cmd.ErrOrStderr(), w.awaited)
	o.Running, o.Progress = p.running, p.show
	return ctx, func() {
		p.clear()
		cancel()
	}
}

func (w *waiting) untilReady(cmd *cobra.Command, o operator.Operator, version cluster.Version) error {
	o.NoteWritten(cmd.Context())
	if w.noWait {
		return nil
	}
	// If this command has written the version, a status with another one only means that the leader has yet to read it.
	if o.Written.Version.IsZero() {
		w.awaited = version
	}
	ctx, done := w.showProgress(cmd, &o)
	status, err := o.Wait(ctx, version)
	done()
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON && status.Format != 0 {
		return errors.Join(err, printJSON(cmd, status))
	} else if err == nil {
		say(cmd, "%s: %s", status.Phase, status.Reason)
	}
	return err
}

// ask gives the leader a request, and prints its answer.
func (w *waiting) ask(cmd *cobra.Command, o operator.Operator, request cluster.Request) error {
	ctx, done := w.showProgress(cmd, &o)
	answer, err := o.Ask(ctx, request, !w.noWait)
	done()
	if err == nil && w.noWait {
		remark(cmd, `asked: follow it with "etcd-pilot status --watch"`)
	} else if err == nil {
		say(cmd, "%s", answer)
	}
	return err
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "wait", Short: "Return when the cluster is ready, or fail when it is blocked", Args: cobra.NoArgs,
		Example: "  etcd-pilot wait --version 3.6.17 --timeout 10m",
	}
	cmd.Flags().String("version", "", "wait until it is ready at this version")
	jsonFlag(cmd)
	w := timeoutFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		version, err := optionalVersion(cmd)
		if err != nil {
			return err
		}
		return w.untilReady(cmd, o, version)
	})
	return cmd
}
