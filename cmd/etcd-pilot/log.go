package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
)

func logCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "log", Short: "List the changes in the journal, oldest first, without their values", Args: cobra.NoArgs,
		Long: "Log reads only the store. It shows a burst of changes in one namespace as one line; --json has every change.\n" +
			"A change reaches the store within journalInterval.",
		Example: "  etcd-pilot log --since 1h --deletes\n  etcd-pilot log --namespace shop --json",
	}
	cmd.Flags().String("since", "", "begin at this time, by default an hour before the end"+timeForms)
	cmd.Flags().String("until", "", "end at this time"+timeForms)
	scope, asJSON, deletes := scopeFlags(cmd), jsonFlag(cmd), cmd.Flags().Bool("deletes", false, "leave out the puts")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) (err error) {
		q := undo.Query{OnlyDeletes: *deletes}
		if q.Since, q.Until, err = timeRange(cmd, "since", "until"); err != nil {
			return err
		}
		if q.Since.IsZero() {
			q.Since = cmp.Or(q.Until, time.Now()).Add(-time.Hour)
		}
		if q.Scope, err = scope(); err != nil {
			return err
		}
		status, err := s.Status(cmd.Context()) // this fails for a store that holds no cluster
		if err != nil {
			return err
		}
		show := printBursts
		if *asJSON {
			show = printEntries
		}
		shown, omitted, err := show(cmd, undo.History{Repo: s.Repo}, q)
		for _, text := range omitted {
			remark(cmd, "warning: %s", text)
		}
		if err == nil && !shown && !*asJSON {
			remark(cmd, "the journal has no such change since %s", cluster.Stamp(q.Since))
		}
		if through := status.JournalThrough; err == nil && q.Until.IsZero() && (status.Stale || time.Since(through) > time.Minute) {
			remark(cmd, `warning: the journal is not known to be running, so the latest changes may be missing: see "etcd-pilot status"`)
		}
		return err
	})
	return cmd
}

func printBursts(cmd *cobra.Command, h undo.History, q undo.Query) (shown bool, omitted []string, err error) {
	var bursts undo.Bursts
	omitted, err = h.Log(cmd.Context(), q, func(e undo.Entry) error {
		bursts.Add(e)
		return nil
	})
	if err != nil {
		return false, nil, err
	}
	lines := bursts.Lines()
	for _, line := range lines {
		say(cmd, "%s  %-6s  %s", cluster.Stamp(line.Time), line.Op, line.What)
	}
	return len(lines) > 0, omitted, nil
}

// printEntries writes a JSON array as the changes come, since a day has millions. After an error the array has no end.
func printEntries(cmd *cobra.Command, h undo.History, q undo.Query) (shown bool, omitted []string, err error) {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	omitted, err = h.Log(cmd.Context(), q, func(e undo.Entry) error {
		_, _ = out.WriteString(either(shown, ",\n  ", "[\n  "))
		shown = true
		raw, _ := json.Marshal(e)
		_, err := out.Write(raw)
		return err
	})
	if err == nil {
		_, _ = io.WriteString(out, either(shown, "\n]\n", "[]\n"))
	}
	return shown, omitted, cmp.Or(err, out.Flush())
}
