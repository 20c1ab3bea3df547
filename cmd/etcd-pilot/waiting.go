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
	cmd.Flags().BoolVar(&w.noWait, "no-wait", false, "return once asked")
	return w
}

// showing runs something that waits, within the timeout and with its progress on show.
func (w *waiting) showing(cmd *cobra.Command, o operator.Operator, wait func(context.Context, operator.Operator) error) error {
	ctx := cmd.Context()
	if w.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.timeout)
		defer cancel()
	}
	p := newProgress(cmd.ErrOrStderr(), w.awaited)
	defer p.clear()
	o.Progress = p.show
	return wait(ctx, o)
}

func (w *waiting) untilReady(cmd *cobra.Command, o operator.Operator, version cluster.Version) error {
	if w.noWait {
		return nil
	}
	var status cluster.Status
	w.awaited = version
	err := w.showing(cmd, o, func(ctx context.Context, o operator.Operator) (err error) {
		status, err = o.Wait(ctx, version)
		return err
	})
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON && status.Format != 0 {
		return errors.Join(err, printJSON(cmd, status))
	} else if err == nil {
		say(cmd, "%s: %s", status.Phase, status.Reason)
	}
	return err
}

// ask gives the leader a request, and prints its answer.
func (w *waiting) ask(cmd *cobra.Command, o operator.Operator, request cluster.Request) error {
	var answer string
	err := w.showing(cmd, o, func(ctx context.Context, o operator.Operator) (err error) {
		answer, err = o.Ask(ctx, request, !w.noWait)
		return err
	})
	if err == nil && w.noWait {
		remark(cmd, `asked: follow it with "etcd-pilot status --watch"`)
	} else if err == nil {
		say(cmd, "%s", answer)
	}
	return err
}
