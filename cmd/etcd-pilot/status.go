package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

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
		health := either(m.Healthy, "healthy", "unhealthy")
		if slices.Contains(s.Unmanaged, m.Name) {
			health = "not adopted"
		}
		row := []string{string(m.Name), m.ClientURL, m.Version.String(), string(m.Role), health, strings.Join(leads, ", ")}
		if api := m.APIServer; api != nil {
			rows[0] = append(rows[0][:len(row)], "APISERVER")
			row = append(row, either(api.Healthy, "healthy", "unhealthy")+prefixed(", on ", string(api.Backend)))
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
	fact(s.DesiredMembers > 0, "wish", func() string { return fmt.Sprintf("%s at %s", cluster.Members(s.DesiredMembers), s.DesiredVersion) })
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
		return fmt.Sprintf("%s, %s, %s", s.LastBackup.Name, ago(s.LastBackup.Time), either(s.LastBackup.Verified, "verified", "not verified"))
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
