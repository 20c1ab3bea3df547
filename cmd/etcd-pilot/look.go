package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/control"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func table(w io.Writer, rows [][]string) {
	var b bytes.Buffer
	columns := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush()
	for line := range strings.Lines(b.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

func ago(t time.Time) string { return max(0, time.Since(t)).Round(time.Second).String() + " ago" }

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show the cluster at a glance", Args: cobra.NoArgs,
		Example: "  etcd-pilot status --watch\n  etcd-pilot status --json | jq -r .phase",
	}
	asJSON, watch := jsonFlag(cmd), cmd.Flags().BoolP("watch", "w", false, "go on showing changes until interrupted")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		out := cmd.OutOrStdout()
		_, live := terminalWidth(out)
		var last []byte
		err := o.Follow(cmd.Context(), func(p cluster.Published) (bool, error) {
			timeless := p.Status
			timeless.UpdatedAt, timeless.JournalThrough = time.Time{}, time.Time{}
			now, _ := json.Marshal(timeless)
			var screen bytes.Buffer
			switch printStatus(&screen, p.Status); {
			case !*watch && *asJSON:
				return true, printJSON(cmd, p.Status)
			case *watch && live && !*asJSON:
				fmt.Fprint(out, "\x1b[H"+strings.ReplaceAll(screen.String(), "\n", "\x1b[K\n")+"\x1b[J")
			case bytes.Equal(now, last):
			case *asJSON:
				_ = json.NewEncoder(out).Encode(p.Status)
			case last != nil:
				fmt.Fprint(out, "\n", &screen)
			default:
				fmt.Fprint(out, &screen)
			}
			last = now
			return !*watch, nil
		})
		if cmd.Context().Err() != nil && *watch {
			return nil
		}
		return err
	})
	return cmd
}

var healthWord = map[bool]string{true: "healthy", false: "unhealthy"}

func printStatus(w io.Writer, s cluster.Status) {
	if s.Stale && !s.UpdatedAt.IsZero() {
		fmt.Fprintf(w, "stale: no leader has published since %s, so check the agents; it was then ", cluster.Stamp(s.UpdatedAt))
	}
	fmt.Fprintf(w, "%s: %s\n", s.Phase, s.Reason)
	rows := [][]string{{"MEMBER", "CLIENT URL", "VERSION", "ROLE", "HEALTH", "LEADS"}}
	for _, m := range s.Members {
		var leads []string
		if m.Name == s.Leader {
			leads = append(leads, "agents")
		}
		if m.RaftLeader {
			leads = append(leads, "raft")
		}
		health := healthWord[m.Healthy]
		if slices.Contains(s.Unmanaged, m.Name) {
			health = "not adopted"
		}
		row := []string{string(m.Name), m.ClientURL, m.Version.String(), string(m.Role), health, strings.Join(leads, ", ")}
		if api := m.APIServer; api != nil {
			rows[0] = append(rows[0][:len(row)], "APISERVER")
			row = append(row, healthWord[api.Healthy]+prefixed(", on ", string(api.Backend)))
		}
		rows = append(rows, row)
	}
	if len(s.Members) > 0 {
		fmt.Fprintln(w)
		table(w, rows)
	}
	rows = nil
	fact := func(known bool, name string, text func() string) {
		if known {
			rows = append(rows, []string{name + ":", text()})
		}
	}
	fact(s.DesiredMembers > 0, "wish", func() string { return fmt.Sprintf("%d members at %s", s.DesiredMembers, s.DesiredVersion) })
	fact(s.Generation > 0, "data", func() string { return fmt.Sprintf("generation %d, in the %s keyspace", s.Generation, s.API) })
	fact(s.Generation > 0 && len(s.Spares) > 0, "spares", func() string { return cluster.List(s.Spares) })
	fact(s.Operation != nil, "operation", func() string {
		return fmt.Sprintf("%s, step %d of %d (%s)", s.Operation.Kind, s.Operation.Done+1, s.Operation.Total, s.Operation.Step)
	})
	fact(s.LastOperation != nil, "last operation", func() string {
		o := s.LastOperation
		return fmt.Sprintf("%s, %s %s", o.Kind, o.Result, ago(o.Ended)) + prefixed(", write gap ", gap(*o)) + prefixed(": ", o.Reason)
	})
	fact(s.LastBackup != nil, "last backup", func() string {
		return fmt.Sprintf("%s, %s, %s", s.LastBackup.Name, ago(s.LastBackup.Time), map[bool]string{true: "verified", false: "not verified"}[s.LastBackup.Verified])
	})
	fact(!s.JournalThrough.IsZero(), "journal", func() string { return "up to " + cluster.Stamp(s.JournalThrough) })
	for _, warning := range s.Warnings {
		rows = append(rows, []string{"warning:", warning})
	}
	if len(rows) > 0 {
		fmt.Fprintln(w)
		table(w, rows)
	}
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func gap(o cluster.Outcome) string {
	if o.WriteGapMs == 0 {
		return ""
	}
	return fmt.Sprintf("%d ms", o.WriteGapMs)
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

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history", Short: "List past operations, oldest first", Example: "  etcd-pilot history", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		record, _, err := control.ReadRecord(cmd.Context(), o.Store)
		history := []cluster.Outcome{}
		if record != nil {
			history = append(history, record.History...)
		} else if err == nil {
			_, err = o.Status(cmd.Context())
		}
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, history)
		}
		rows := [][]string{{"STARTED", "TOOK", "KIND", "RESULT", "WRITE GAP", "WHAT"}}
		for _, h := range history {
			took := h.Ended.Sub(h.Started).Round(100 * time.Millisecond).String()
			rows = append(rows, []string{cluster.Stamp(h.Started), took, string(h.Kind), string(h.Result), cmp.Or(gap(h), "-"), h.Why + prefixed(": ", h.Reason)})
		}
		table(cmd.OutOrStdout(), rows)
		return nil
	})
	return cmd
}
