package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

// statusOutput prints the statuses of one run of the command.
type statusOutput struct {
	cmd                  *cobra.Command
	asJSON, watch, check bool
	// agent is the one that is asked, or empty for the store.
	agent operator.Agent
	// last is the status that was last printed.
	last *cluster.Status
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the cluster at a glance", Args: cobra.NoArgs,
		Example: "  etcd-pilot status --watch\n  etcd-pilot status --json | jq -r .phase\n  etcd-pilot status --check --agent 10.0.1.11:3986",
	}
	out := &statusOutput{cmd: cmd}
	cmd.Flags().BoolVar(&out.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&out.watch, "watch", "w", false, "keep showing changes until interrupted")
	cmd.Flags().BoolVar(&out.check, "check", false,
		"exit with 1 unless the status is fresh, the phase is ready or working, and no problem is critical")
	address := cmd.Flags().String("agent", "", "ask the agent at HOST:PORT instead of the store")
	fromStore := onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		return out.ended(o.Follow(cmd.Context(), func(p cluster.Published) (bool, error) { return !out.watch, out.print(p.Status) }))
	})
	fromAgent := runE(func(cmd *cobra.Command, _ []string) (err error) {
		if out.agent, err = parseAgent(*address); err != nil {
			return err
		}
		return out.ended(out.followAgent(cmd.Context()))
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case out.check && out.watch:
			return usagef("--check and --watch contradict each other: give only one")
		case cmd.Flags().Changed("agent"):
			return fromAgent(cmd, args)
		}
		return fromStore(cmd, args)
	}
	return cmd
}

func parseAgent(address string) (operator.Agent, error) {
	a, err := operator.ParseAgent(address, agent.DefaultConfig().HTTPPort)
	if err != nil {
		return "", usagef("--agent: %w", err)
	}
	return a, nil
}

// followAgent prints the agent's status. With --watch it keeps polling, also through a restart of an agent that has answered once.
func (out *statusOutput) followAgent(ctx context.Context) error {
	for answered, silent := false, false; ; {
		switch s, err := out.agent.Status(ctx); {
		case err == nil:
			answered, silent = true, false
			if err := out.print(s); err != nil || !out.watch {
				return err
			}
		case !answered || ctx.Err() != nil:
			return err
		case !silent:
			silent, out.last = true, &cluster.Status{}
			remark(out.cmd, "%v", err)
		}
		pause.For(ctx, time.Second/2)
	}
}

// ended drops the error of an interrupt, which is the normal end of --watch.
func (out *statusOutput) ended(err error) error {
	if out.watch && errors.Is(out.cmd.Context().Err(), context.Canceled) {
		return nil
	}
	return err
}

func (out *statusOutput) print(s cluster.Status) (err error) {
	w := out.cmd.OutOrStdout()
	_, live := terminalWidth(w)
	var screen bytes.Buffer
	printStatus(&screen, s, out.agent)
	switch {
	case !out.watch && out.asJSON:
		err = printJSON(out.cmd, s)
	case out.watch && live && !out.asJSON:
		fmt.Fprint(w, "\x1b[H"+strings.ReplaceAll(screen.String(), "\n", "\x1b[K\n")+"\x1b[J")
	case out.last != nil && cluster.SameState(&s, out.last):
	case out.asJSON:
		_ = json.NewEncoder(w).Encode(s)
	case out.last != nil:
		fmt.Fprint(w, "\n", &screen)
	default:
		fmt.Fprint(w, &screen)
	}
	out.last = &s
	if out.check {
		return cmp.Or(err, checkStatus(s))
	}
	return err
}

// checkStatus says why a status does not pass --check, or returns nil.
func checkStatus(s cluster.Status) error {
	var causes []string
	if s.Stale {
		causes = append(causes, "the status is stale")
	} else if s.Phase != cluster.Ready && s.Phase != cluster.Working {
		causes = append(causes, fmt.Sprintf("the phase is %s (%s)", s.Phase, s.Code))
	}
	for _, p := range s.Problems.Critical() {
		causes = append(causes, fmt.Sprintf("%s%s is critical", p.Code, prefixed(" on ", string(p.Member))))
	}
	if len(causes) == 0 {
		return nil
	}
	return errors.New("the check failed: " + cluster.List(causes))
}
