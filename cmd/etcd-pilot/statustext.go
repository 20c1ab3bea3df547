package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

// printStatus writes a status for people. The agent is the one that it came from, or empty for the store.
func printStatus(w io.Writer, s cluster.Status, from operator.Agent) {
	outdated := s.Stale && !s.UpdatedAt.IsZero() && from == ""
	switch {
	case outdated:
		fmt.Fprintf(w, "stale: no leader has published since %s, when the phase was %s%s\n",
			cluster.Stamp(s.UpdatedAt), s.Phase, either(s.Phase == cluster.Ready, "", fmt.Sprintf(" (%s)", s.Code)))
		fmt.Fprintln(w, `etcd may still be serving: ask each master with "etcd-pilot status --agent HOST:PORT"`)
	case s.Stale && from != "":
		fmt.Fprintf(w, "stale: the agent at %s has no status from a leader, so this is what it sees by itself\n", from)
		fmt.Fprintf(w, "%s%s\n", either(s.Reason == "", "it has only just started", string(s.Phase)), prefixed(": ", s.Reason))
	default:
		fmt.Fprintf(w, "%s: %s\n", s.Phase, s.Reason)
	}
	for _, rows := range [][][]string{memberRows(s, outdated), factRows(s)} {
		if len(rows) > 0 {
			fmt.Fprintln(w)
			table(w, rows)
		}
	}
}

func memberRows(s cluster.Status, outdated bool) [][]string {
	if len(s.Members) == 0 {
		return nil
	}
	rows := [][]string{{"MEMBER", "CLIENT URL", "VERSION", "ROLE", "HEALTH", "SIZE", "DISK SYNC", "LAG", "LEADS"}}
	for _, m := range s.Members {
		var leads []string
		if m.Name == s.Leader && !s.Stale {
			leads = append(leads, "agents")
		}
		if m.RaftLeader {
			leads = append(leads, "raft")
		}
		health := either(m.Healthy, "healthy", "unhealthy")
		if outdated {
			health = "unknown"
		} else if slices.Contains(s.Unmanaged, m.Name) {
			health = "not adopted"
		}
		size, sync, lag := figures(m.Figures)
		row := []string{string(m.Name), m.ClientURL, m.Version.String(), string(m.Role), health, size, sync, lag, strings.Join(leads, ", ")}
		if api := m.APIServer; api != nil {
			rows[0] = append(rows[0][:len(row)], "APISERVER")
			row = append(row, either(api.Healthy, "healthy", "unhealthy")+prefixed(", on ", string(api.Backend)))
		}
		rows = append(rows, row)
	}
	return rows
}

func figures(f cluster.Figures) (size, sync, lag string) {
	size, sync, lag = "-", "-", "-"
	if f.QuotaBytes > 0 {
		size = fmt.Sprintf("%s of %s (%d%%)", cluster.Size(f.DBBytes), cluster.Size(f.QuotaBytes), 100*f.DBBytes/f.QuotaBytes)
	}
	if f.DiskSyncMs > 0 {
		sync = fmt.Sprintf("%g ms", f.DiskSyncMs)
	}
	if f.Lag != nil {
		lag = fmt.Sprint(*f.Lag)
	}
	return size, sync, lag
}

func factRows(s cluster.Status) (facts [][]string) {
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
	if len(s.Removed) > 0 {
		fact("removed", cluster.List(s.Removed)+`; "etcd-pilot member rebuild NAME" takes one back`)
	}
	if op := s.Operation; op != nil {
		fact("operation", fmt.Sprintf("%s, step %d of %d (%s)", op.Kind, op.Done+1, op.Total, op.Step))
	}
	if o := s.LastOperation; o != nil {
		details := prefixed(", write gap ", gap(*o)) + prefixed(": ", o.Reason)
		fact("last operation", fmt.Sprintf("%s, %s %s%s", o.Kind, plan.ResultText(o.Result, o.Reason), ago(o.Ended), details))
	}
	if b := s.LastBackup; b != nil {
		fact("last backup", fmt.Sprintf("%s, %s, %s", b.Name, ago(b.Time), either(b.Verified, "verified", "not verified")))
	}
	if latest := s.RestorableTo; !latest.IsZero() {
		fact("restorable", fmt.Sprintf("up to %s, %s", cluster.Stamp(latest), ago(latest)))
	} else if !s.JournalThrough.IsZero() { // all that a leader of the first release says
		fact("journal", "up to "+cluster.Stamp(s.JournalThrough))
	}
	if !s.CopiedThrough.IsZero() {
		fact("second store", "up to "+cluster.Stamp(s.CopiedThrough))
	}
	if d := s.LastDrill; !d.Passed.IsZero() {
		fact("last drill", fmt.Sprintf("passed %s, in %s", ago(d.Passed), time.Duration(d.TookMs)*time.Millisecond))
	}
	for _, severity := range []cluster.Severity{cluster.Critical, cluster.Warning} {
		for _, p := range s.Problems {
			if (p.Severity == cluster.Critical) == (severity == cluster.Critical) {
				fact(string(severity), fmt.Sprintf("%s [%s]", p.Text, p.Code))
			}
		}
	}
	return facts
}
