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
	asJSON, watch := jsonFlag(cmd), cmd.Flags().BoolP("watch", "w", false, "keep showing changes until interrupted")
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		out := cmd.OutOrStdout()
		_, live := terminalWidth(out)
		var last []byte
		err := o.Follow(cmd.Context(), func(p cluster.Published) (bool, error) {
			timeless := p.Status // A status in which only the times moved does not count as a change.
			timeless.UpdatedAt, timeless.JournalThrough, timeless.CopiedThrough = time.Time{}, time.Time{}, time.Time{}
			now, _ := json.Marshal(timeless)
			var screen bytes.Buffer
			printStatus(&screen, p.Status)
			switch {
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
	var facts [][]string
	fact := func(name, text string) { facts = append(facts, []string{name + ":", text}) }
	if s.DesiredMembers > 0 {
		fact("desired", fmt.Sprintf("%s at %s", cluster.Members(s.DesiredMembers), s.DesiredVersion))
	}
	if s.Generation > 0 {
		fact("data", fmt.Sprintf("generation %d, in the %s keyspace", s.Generation, s.API))
	}
	if s.Generation > 0 && len(s.Spares) > 0 {
		fact("spares", cluster.List(s.Spares))
	}
	if op := s.Operation; op != nil {
		fact("operation", fmt.Sprintf("%s, step %d of %d (%s)", op.Kind, op.Done+1, op.Total, op.Step))
	}
	if o := s.LastOperation; o != nil {
		details := prefixed(", write gap ", gap(*o)) + prefixed(": ", o.Reason)
		fact("last operation", fmt.Sprintf("%s, %s %s%s", o.Kind, o.Result, ago(o.Ended), details))
	}
	if b := s.LastBackup; b != nil {
		fact("last backup", fmt.Sprintf("%s, %s, %s", b.Name, ago(b.Time), either(b.Verified, "verified", "not verified")))
	}
	if !s.JournalThrough.IsZero() {
		fact("journal", "up to "+cluster.Stamp(s.JournalThrough))
	}
	if !s.CopiedThrough.IsZero() {
		fact("second store", "up to "+cluster.Stamp(s.CopiedThrough))
	}
	if d := s.LastDrill; !d.Passed.IsZero() {
		fact("last drill", fmt.Sprintf("passed %s, in %s", ago(d.Passed), time.Duration(d.TookMs)*time.Millisecond))
	}
	for _, warning := range s.Warnings {
		fact("warning", warning)
	}
	if len(facts) > 0 {
		fmt.Fprintln(w)
		table(w, facts)
	}
}
