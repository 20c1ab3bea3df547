package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// choice is the data that the user has asked for: a backup as it was typed, or a time.
type choice struct {
	name string
	time time.Time
}

func toTimeFlag(cmd *cobra.Command, verb string) {
	cmd.Flags().String("to-time", "", verb+" the data as of the last change at or before this time"+timeForms)
}

func readChoice(cmd *cobra.Command, args []string) (c choice, err error) {
	switch {
	case (len(args) == 0) == (stringFlag(cmd, "to-time") == ""):
		return c, usagef(`give a backup's name, "latest", or --to-time, and only one of them`)
	case len(args) == 0:
		c.time, err = timeFlag(cmd, "to-time")
	default:
		c.name = args[0]
	}
	return c, err
}

func (s backupStore) fetchChoice(cmd *cobra.Command, c choice) (*backup.State, error) {
	if c.time.IsZero() {
		return s.fetch(cmd, c.name)
	}
	defer s.display.showWork("replaying the journal up to " + cluster.FineStamp(c.time))()
	live, err := s.journalUpTo(cmd.Context(), c.time)
	if err != nil {
		return nil, err
	}
	return s.FetchAt(cmd.Context(), c.time, live)
}

// fetchChoiceOrFreshest fetches what the user has chosen or, without a choice, the newest backup and all the journal after it.
func (s backupStore) fetchChoiceOrFreshest(cmd *cobra.Command, args []string) (*backup.State, error) {
	if len(args) == 0 && !cmd.Flags().Changed("to-time") {
		defer s.display.showWork("reading the newest backup and the journal after it")()
		return s.FetchFreshest(cmd.Context(), cluster.Origin{}, "")
	}
	wanted, err := readChoice(cmd, args)
	if err != nil {
		return nil, err
	}
	return s.fetchChoice(cmd, wanted)
}

// journalUpTo returns the journal's progress. For a time that has only just passed, it gives a leader a moment to get there.
func (s backupStore) journalUpTo(ctx context.Context, t time.Time) (cluster.Journal, error) {
	waiting, cancel := context.WithDeadline(ctx, t.Add(cluster.SilentAfter))
	defer cancel()
	live := s.liveJournal(ctx)
	if live.Through.IsZero() || t.After(time.Now()) {
		return live, nil
	}
	_ = s.Operator.Follow(waiting, func(p cluster.Published) (bool, error) {
		if p.Stale || p.View == nil {
			return true, nil
		}
		live = p.View.Work.Journal
		return !live.Through.Before(t), nil
	})
	return live, ctx.Err()
}
