package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// backupStore is a cluster's store and its backups, with a directory on this machine to unpack them in.
type backupStore struct {
	operator.Operator
	*backup.Repo
	scratch string
	display *transferDisplay
}

func onBackups(work func(cmd *cobra.Command, s backupStore, args []string) error) func(*cobra.Command, []string) error {
	return onCluster(func(cmd *cobra.Command, o operator.Operator, args []string) error {
		scratch, err := os.MkdirTemp("", "etcd-pilot-")
		if err != nil {
			return fmt.Errorf("%w: set TMPDIR to a directory with room for a backup", err)
		}
		defer os.RemoveAll(scratch)
		s, err := openBackups(cmd, o, scratch)
		if err != nil {
			return err
		}
		return work(cmd, s, args)
	})
}

func openBackups(cmd *cobra.Command, o operator.Operator, scratch string) (backupStore, error) {
	display := showTransfers(cmd, o.Store)
	repo, err := backup.New(display, scratch, stringFlag(cmd, "age-identity"))
	return backupStore{o, repo, scratch, display}, err
}

func (s backupStore) fetch(cmd *cobra.Command, typed string) (*backup.State, error) {
	b, err := s.describe(cmd, typed)
	if err != nil {
		return nil, err
	}
	defer s.display.showWork(fmt.Sprintf("reading backup %s (%s)", b.Name, cluster.Size(b.Size)))()
	state, err := s.Fetch(cmd.Context(), b.Name)
	if err != nil {
		return nil, s.Offer(cmd.Context(), b.Name, err)
	}
	return state, nil
}

// describe looks up the backup that the user named. For "latest", it warns about any later backups that it skips.
func (s backupStore) describe(cmd *cobra.Command, typed string) (cluster.Backup, error) {
	ctx, name := cmd.Context(), backupName(typed)
	b, err := s.Describe(ctx, name)
	if err != nil {
		return b, s.Offer(ctx, name, err)
	}
	if name != cluster.Latest {
		return b, nil
	}
	later, err := s.After(ctx, b.Name)
	var skipped []string
	for _, other := range later {
		if other.Flaw != "" && other.UID == b.UID && other.Generation > b.Generation {
			return b, fmt.Errorf("generation %d has backup %s, but %s; "+
				"%s is of an earlier generation, and may hold what a restore undid: name the one that you want",
				other.Generation, other.Name, other.Flaw.Words(), b.Name)
		}
		if other.Flaw != "" {
			skipped = append(skipped, fmt.Sprintf("%s (%s)", other.Name, other.Flaw.Words()))
		}
	}
	if len(skipped) > 0 {
		remark(cmd, `warning: "latest" is %s, and passes over %s`, b.Name, cluster.Some(skipped))
	} else if b.Flaw != "" {
		remark(cmd, `warning: there is no better backup than %s, and %s`, b.Name, b.Flaw.Words())
	}
	return b, err
}

// liveJournal returns the journal's progress as the leader last published it.
func (s backupStore) liveJournal(ctx context.Context) cluster.Journal {
	if p, _ := s.Status(ctx); p.View != nil {
		return p.View.Work.Journal
	}
	return cluster.Journal{}
}

// backupName drops the trailing slash of a name that was copied from a listing of the bucket.
func backupName(typed string) cluster.BackupName {
	return cluster.BackupName(strings.TrimSuffix(strings.TrimSpace(typed), "/"))
}

func backupCommand() *cobra.Command {
	now := &cobra.Command{
		Use: "now", Short: "Take a backup, and print its name", Args: cobra.NoArgs,
		Example: "  etcd-pilot backup now",
	}
	w := waitFlags(now)
	now.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		return w.ask(cmd, o, cluster.Request{Kind: cluster.AskBackup})
	})
	return parentCommand("backup", "Take, list, verify, inspect, download and import backups",
		now, listCommand(), verifyCommand(), serveCommand(), downloadCommand(), importCommand())
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List the backups, oldest first, and the times that can be restored to", Args: cobra.NoArgs,
		Example: "  etcd-pilot backup list",
	}
	asJSON, onlySpans := jsonFlag(cmd), cmd.Flags().Bool("spans", false, "list only the times that can be restored to")
	quick := cmd.Flags().Bool("quick", false, "do not read the journal back; the only damage then found is a segment of the wrong size")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, _ []string) error {
		if !*onlySpans {
			backups, err := s.List(cmd.Context())
			if err != nil {
				return err
			} else if *asJSON {
				return printJSON(cmd, backups)
			}
			rows := [][]string{{"NAME", "ETCD", "SIZE", "WHY"}}
			for _, b := range backups {
				why := cmp.Or(b.Why, "-")
				if b.Flaw != "" {
					why += " (" + b.Flaw.Words() + ")"
				}
				rows = append(rows, []string{string(b.Name), cmp.Or(b.Version.String(), "unreadable"), cluster.Size(b.Size), why})
			}
			table(cmd.OutOrStdout(), rows)
		}
		find := s.Spans
		if *quick {
			find = s.ListedSpans
		}
		done := s.display.showWork("checking the journal")
		spans, err := find(cmd.Context(), s.liveJournal(cmd.Context()))
		done()
		if err == nil && *asJSON {
			return printJSON(cmd, append([]cluster.Span{}, spans...))
		}
		for _, span := range spans {
			from := span.From.Add(time.Millisecond - 1) // rounded up, so that the printed time is inside the span
			say(cmd, "recoverable: %s to %s (generation %d)", cluster.FineStamp(from), cluster.FineStamp(span.To), span.Generation)
		}
		return err
	})
	return cmd
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify NAME|latest", Short: "Download a backup, check it and open it", Args: oneArgument,
		Example: "  etcd-pilot backup verify latest",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		state, err := s.fetch(cmd, args[0])
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd, state.Backup)
		}
		say(cmd, "%s is good: etcd %s, %s", state.Backup.Name, state.Backup.Version, cluster.Size(state.Backup.Size))
		return nil
	})
	return cmd
}
