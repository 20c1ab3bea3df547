package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

func stringFlag(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name)
	return value
}

// onCluster makes a command's work of something that an operator does on the store.
func onCluster(work func(cmd *cobra.Command, o operator.Operator, args []string) error) func(*cobra.Command, []string) error {
	return does(func(cmd *cobra.Command, args []string) error {
		if stringFlag(cmd, "store") == "" {
			return usagef("--store is required: s3://bucket/prefix or file:///dir, or set %s", twin("store"))
		}
		s, err := store.Open(cmd.Context(), stringFlag(cmd, "store"))
		if err != nil {
			return err
		}
		return work(cmd, operator.Operator{Store: s}, args)
	})
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printJSON[T any](cmd *cobra.Command, value T) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
}

func remark(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.ErrOrStderr(), format+"\n", args...)
}

// optionalVersion reads a --version flag, which is zero if it was not given.
func optionalVersion(cmd *cobra.Command) (cluster.Version, error) {
	if !cmd.Flags().Changed("version") {
		return cluster.Version{}, nil
	}
	return control.ParseVersion(stringFlag(cmd, "version"))
}

// waiting has the flags of a command that waits for the leader.
type waiting struct {
	timeout time.Duration
	noWait  bool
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
	p := newProgress(cmd.ErrOrStderr())
	defer p.clear()
	o.Progress = p.show
	return wait(ctx, o)
}

func (w *waiting) untilReady(cmd *cobra.Command, o operator.Operator, version cluster.Version) error {
	if w.noWait {
		return nil
	}
	var status cluster.Status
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

func terminalWidth(w io.Writer) (width int, ok bool) {
	if f, isFile := w.(*os.File); isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		width, _, _ = term.GetSize(int(f.Fd()))
		return cmp.Or(width, 80), true
	}
	return 0, false
}

func yesFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
}

// confirm says what is about to be given up, and asks.
func confirm(cmd *cobra.Command, yes bool, consequence string) error {
	if remark(cmd, "%s", consequence); yes {
		return nil
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New("there is no terminal to ask on, and nothing was done: add --yes to go ahead")
	}
	fmt.Fprint(cmd.ErrOrStderr(), `Type "yes" to go ahead: `)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-cmd.Context().Done():
	case answer := <-typed:
		if answer == "yes" || answer == "y" {
			return nil
		}
	}
	return errors.New("nothing was done")
}
