package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/plan"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/pkg/backup"
)

// checkFirstRelease refuses a request that a leader of the first release would carry out as something else.
// That leader refuses unknown kinds of request by itself, but some of the known kinds have come to mean more.
func (o Operator) checkFirstRelease(ctx context.Context, p cluster.Published, r cluster.Request) error {
	// Only the first release publishes a view without the store's label.
	if p.View == nil || p.View.Stored.Label != "" {
		return nil
	}
	record := p.View.Local.Record
	if stored, _, err := control.ReadRecord(ctx, o.Store); err == nil && stored != nil {
		record = stored
	}
	if why := plan.WithoutConsent(record, r); why != "" {
		return errors.New(why)
	}
	if r.Kind == cluster.AskRecover || r.Kind == cluster.AskRestore && r.Backup == "" {
		return o.checkJournalIsSeen(ctx, p.Leader, r.ToTime)
	}
	return nil
}

// checkJournalIsSeen fails if a restore to until, or to the journal's end if that is zero, would start from a backup that
// has a timeline. The first release does not see the segments after such a backup, and would restore an earlier state.
func (o Operator) checkJournalIsSeen(ctx context.Context, leader cluster.Name, until time.Time) error {
	repo, err := backup.New(o.Store, "", "")
	if err != nil {
		return err
	}
	backups, err := repo.List(ctx)
	if err != nil {
		return err
	}
	var start cluster.Backup
	for _, b := range backups {
		if b.Flaw == "" && !cluster.IsImported(b.Name) && b.Time.After(start.Time) && (until.IsZero() || !b.Time.After(until)) {
			start = b
		}
	}
	if start.Timeline == 0 {
		return nil
	}
	return fmt.Errorf("nothing was done: the leader runs a release that cannot read the journal after backup %s, "+
		"and would leave out changes: upgrade the agent on %s and ask again, or restore a backup by its name", start.Name, leader)
}
