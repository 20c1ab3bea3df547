package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// destructive holds the flags of the commands that discard data by design.
type destructive struct {
	*waiting
	yes  *bool
	gone *[]string
}

func destructiveFlags(cmd *cobra.Command) destructive {
	gone := cmd.Flags().StringSlice("gone", nil, "masters whose etcd is off and stays off; needed without a majority of agents")
	return destructive{waiting: waitFlags(cmd), yes: yesFlag(cmd), gone: gone}
}

func (g destructive) ask(cmd *cobra.Command, o operator.Operator, request cluster.Request, consequence string) error {
	request, err := g.confirmed(cmd, o, request, consequence)
	if err != nil {
		return err
	}
	return g.waiting.ask(cmd, o, request)
}

// confirmed completes a request, and has the user confirm it.
func (g destructive) confirmed(
	cmd *cobra.Command, o operator.Operator, request cluster.Request, consequence string,
) (cluster.Request, error) {
	for _, typed := range *g.gone {
		name, err := cluster.ParseName(strings.TrimSpace(typed))
		if err != nil {
			return request, usagef("--gone: %w", err)
		}
		request.Gone = append(request.Gone, name)
	}
	if request.Kind != cluster.AskRollback { // The confirmation applies only to the generation that is current now.
		record, err := control.RecordIfUsable(cmd.Context(), o.Store)
		if err != nil { // a request without a generation would apply to any
			return request, err
		}
		request.Generation = record.Edition().Committed
	}
	if len(request.Gone) > 0 {
		consequence += fmt.Sprintf("\nIf etcd still runs on %s, there will be two clusters that take writes.",
			cluster.List(request.Gone))
	}
	return request, confirm(cmd, *g.yes, consequence)
}

const backedUpFirst = " What the cluster holds now is saved as a backup first, if it can be read."

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore [NAME|latest]", Args: cobra.MaximumNArgs(1),
		Short: "Replace the cluster's data with a backup, or with what it held at a time",
		Long: "Restore builds and verifies a new generation while the old one serves, and then switches with one commit.\n" +
			"A backup that is missing or damaged is refused before anything stops. The size and version stay as they are.",
		Example: "  etcd-pilot restore latest\n  etcd-pilot restore --to-time 2026-01-02T03:04:05Z --yes\n" +
			"  etcd-pilot restore latest --from-store s3://other-bucket/etcd/main",
	}
	g := destructiveFlags(cmd)
	cmd.Flags().String("to-time", "", "restore to the last change at or before this time"+timeForms)
	cmd.Flags().String("from-store", "", "take the data from this store; without a name or a time, the most recent that it has")
	cmd.RunE = onBackups(func(cmd *cobra.Command, s backupStore, args []string) error {
		if cmd.Flags().Changed("from-store") {
			return g.restoreFromStore(cmd, s, args)
		}
		wanted, err := readChoice(cmd, args)
		if err != nil {
			return err
		}
		request := cluster.Request{Kind: cluster.AskRestore, ToTime: wanted.time}
		if len(args) == 0 {
			// Only the leader can check a time later than the journal's published end.
			if live := s.liveJournal(cmd.Context()); request.ToTime.Before(live.Through) {
				if err := s.CheckTime(cmd.Context(), request.ToTime, live); err != nil {
					return err
				}
			}
			consequence := "Restoring discards every write after " + cluster.FineStamp(request.ToTime) + "."
			return g.ask(cmd, s.Operator, request, consequence+backedUpFirst)
		}
		// "latest" is resolved here, because the restore itself takes a later backup.
		b, err := s.describe(cmd, wanted.name)
		if err != nil {
			return err
		}
		request.Backup = b.Name
		consequence := fmt.Sprintf("Restoring %s discards every write since %s (%s).", b.Name, cluster.Stamp(b.Time), ago(b.Time))
		if cluster.IsImported(b.Name) {
			consequence = fmt.Sprintf("Restoring %s (%s) discards all that the cluster holds.", b.Name, cluster.Plain(b.Why))
		}
		return g.ask(cmd, s.Operator, request, consequence+backedUpFirst)
	})
	return cmd
}

// restoreFromStore imports the data, and then asks for an ordinary restore of that. So the masters need no access
// to the other store, and a leader of any release understands the request.
func (g destructive) restoreFromStore(cmd *cobra.Command, s backupStore, args []string) error {
	ctx := cmd.Context()
	if _, err := s.Status(ctx); err != nil { // which fails if --store holds no cluster
		return err
	}
	opened, err := store.OpenInAnyRegion(ctx, stringFlag(cmd, "from-store"))
	if err != nil {
		return fmt.Errorf("--from-store: %w", err)
	}
	if opened.URL() == s.Store.URL() {
		return usagef("--from-store is the cluster's own store: leave it out, or correct --store")
	}
	other, err := openBackups(cmd, operator.Operator{Store: opened}, s.scratch)
	if err != nil {
		return err
	}
	state, err := other.fetchChoiceOrFreshest(cmd, args)
	if errors.Is(err, store.ErrNoPlace) {
		return fmt.Errorf("the bucket, container or directory of %s does not exist: check --from-store", opened.URL())
	} else if err != nil {
		return fmt.Errorf("--from-store: %w", err)
	}
	defer state.Close()
	consequence := fmt.Sprintf("Restoring from %s discards all that the cluster holds, for %s.", opened.URL(), state.Holds)
	request, err := g.confirmed(cmd, s.Operator, cluster.Request{Kind: cluster.AskRestore}, consequence+backedUpFirst)
	if err != nil {
		return err
	}
	done := s.display.showWork("storing it in " + s.Store.URL())
	b, err := s.ImportState(ctx, s.Repo, state, opened.URL(), s.scratch)
	done()
	if err != nil {
		return err
	}
	remark(cmd, "backup %s is %s", b.Name, b.Why)
	request.Backup = b.Name
	return g.waiting.ask(cmd, s.Operator, request)
}

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", Args: cobra.NoArgs,
		Short:   "After quorum is lost for good, start a new generation from the most recent data available",
		Example: "  etcd-pilot recover\n  etcd-pilot recover --gone etcd-b,etcd-c",
	}
	g := destructiveFlags(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		return g.ask(cmd, o, cluster.Request{Kind: cluster.AskRecover},
			"Recovering starts from whichever is most recent: a surviving member's data, or a backup with its journal. "+
				"Any write that only the lost members had is lost.")
	})
	return cmd
}

func acceptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "accept", Short: "Continue with disks or control files that have come back from an older copy", Args: cobra.NoArgs,
		Long: "The leader changes nothing when it finds that the members' disks, or the store, are from an older copy. " +
			"Accept confirms that this is intended.",
		Example: "  etcd-pilot accept",
	}
	w, yes := waitFlags(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		status, err := o.Status(cmd.Context())
		if err != nil {
			return err
		}
		consequence := fmt.Sprintf("The cluster is %s: %s\nAccepting answers that: it follows the control files as they are now, "+
			"or gives up any write that the store holds and the members lack.", status.Phase, status.Reason)
		if err := confirm(cmd, *yes, consequence); err != nil {
			return err
		}
		return w.ask(cmd, o, cluster.Request{Kind: cluster.AskAccept, Generation: status.Generation})
	})
	return cmd
}
