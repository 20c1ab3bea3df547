package main

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/undo"
)

// mostNamed is how many objects of a list are printed, unless the user asks for all.
const mostNamed = 20

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff", Short: "Show which keys were added, changed and deleted between two times", Args: cobra.NoArgs,
		Long:    "Diff reads only the store, and shows no value. It unpacks the data of each time in TMPDIR.",
		Example: "  etcd-pilot diff --from 30m --namespace shop",
	}
	required(cmd, "from", "the earlier time"+timeForms)
	cmd.Flags().String("to", "", "the later time, by default the latest that the store has"+timeForms)
	scope, asJSON := scopeFlags(cmd), jsonFlag(cmd)
	all := cmd.Flags().Bool("all", false, "name every key, and not only the first 20 of each list")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		from, to, err := timeRange(cmd, "from", "to")
		if err != nil {
			return err
		}
		within, err := scope()
		if err != nil {
			return err
		}
		done := s.display.showWork("reading the data of both times")
		live := s.AwaitJournal(cmd.Context(), slices.MaxFunc([]time.Time{from, to}, time.Time.Compare))
		d, err := undo.History{Repo: s.Repo, Live: live}.Diff(cmd.Context(), from, to, within)
		done()
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, d)
		}
		say(cmd, "from %s to %s:", cluster.FineStamp(d.From), cluster.FineStamp(d.To))
		for _, line := range slices.Concat(
			objectLines("added", "+", d.Added, *all), objectLines("changed", "~", d.Changed, *all), objectLines("deleted", "-", d.Deleted, *all),
		) {
			say(cmd, "%s", line)
		}
		if len(d.Added)+len(d.Changed)+len(d.Deleted) == 0 {
			say(cmd, "nothing differs in %s", within)
		}
		return nil
	})
	return cmd
}

// objectLines returns a heading with the objects' counts, and a line for each object, up to mostNamed. Events come last.
func objectLines(heading, mark string, objects []undo.Object, all bool) (lines []string) {
	if len(objects) == 0 {
		return nil
	}
	lines = append(lines, heading+": "+undo.Summary(objects))
	isEvent := func(o undo.Object) bool { return o.Kind == "Event" }
	events := slices.DeleteFunc(slices.Clone(objects), func(o undo.Object) bool { return !isEvent(o) })
	for i, o := range append(slices.DeleteFunc(slices.Clone(objects), isEvent), events...) {
		if i == mostNamed && !all {
			return append(lines, "  ...")
		}
		lines = append(lines, "  "+mark+" "+o.String())
	}
	return lines
}
