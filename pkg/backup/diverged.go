package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const comparedKey store.Key = "pilot/compared.json"

// compared is the result of comparing a generation's members.
// It is kept in the store, so that the next leader knows it too.
type compared struct {
	Format int `json:"format"`
	cluster.Origin
	// Agreed is the start of the last comparison in which all members had the same data.
	Agreed time.Time `json:"agreed,omitzero"`
	// Diverged are the members that have been found to differ. A member that is rebuilt gets a new ID.
	Diverged []cluster.MemberID `json:"diverged,omitempty"`
}

// compared returns an empty result if the file is absent, damaged, or about another generation.
func (r *Repo) compared(ctx context.Context, of cluster.Origin) (compared, error) {
	body, _, err := r.store.Get(ctx, comparedKey, maxMetaBytes)
	if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrTooLarge) {
		return compared{}, err
	}
	var c compared
	if json.Unmarshal(body, &c) != nil || c.Origin != of {
		c = compared{Format: max(format, c.Format), Origin: of} // a newer format is kept, so that it is not overwritten
	}
	return c, nil
}

func (r *Repo) noteComparison(ctx context.Context, of cluster.Origin, change func(*compared)) (compared, error) {
	c, err := r.compared(ctx, of)
	if err != nil {
		return c, err
	}
	if c.Format > format {
		return c, newer(string(comparedKey), c.Format)
	}
	change(&c)
	body, _ := json.Marshal(c)
	return c, r.store.Put(ctx, comparedKey, body)
}

// Agreed records that a comparison that began at the given time found the same data on every member.
// Backups from before that time are not marked if a member is later found to differ.
func (r *Repo) Agreed(ctx context.Context, of cluster.Origin, began time.Time) error {
	_, err := r.noteComparison(ctx, of, func(c *compared) { c.Agreed = began.UTC() })
	return err
}

// Diverged marks the backups that were taken from a member since the members last agreed, so that none
// of them is restored, and returns their names. No further backup is taken from that member.
func (r *Repo) Diverged(ctx context.Context, of cluster.Origin, member cluster.MemberID) (marked []cluster.BackupName, err error) {
	// Take stores a backup's description, then reads this note, and only then publishes. So a backup that
	// is under way is either refused there, or is found by the listing below.
	c, err := r.noteComparison(ctx, of, func(c *compared) {
		if !slices.Contains(c.Diverged, member) {
			c.Diverged = append(c.Diverged, member)
		}
	})
	if err != nil {
		return nil, err
	}
	if c.Agreed.After(time.Now().Add(cluster.ClockSlack)) { // a time from a wrong clock must not exempt any backup
		c.Agreed = time.Time{}
	}
	folders, err := r.folders(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	backups, err := r.describeAll(ctx, slices.DeleteFunc(folders, func(f folder) bool { return !f.has(pilotFile) }))
	if err != nil {
		return nil, err
	}
	for _, b := range backups {
		if b.Origin != of || b.TakenFrom != member || b.Time.Before(c.Agreed) {
			continue
		}
		if err := r.markDiverged(ctx, b); err != nil {
			return marked, err
		}
		marked = append(marked, b.Name)
	}
	return marked, nil
}

func (r *Repo) markDiverged(ctx context.Context, b cluster.Backup) error {
	why := fmt.Appendf(nil, "member %s was found to differ from the others\n", b.TakenFrom)
	return r.store.Put(ctx, key(b.Name, divergedFile), why)
}

var errDivergedMember = unusable{errors.New("the member's data differs from the others', " +
	"so it is not backed up until it has been rebuilt")}

// checkMember fails with errDivergedMember if b is from a member that is known to differ.
func (r *Repo) checkMember(ctx context.Context, b cluster.Backup) error {
	if b.TakenFrom == 0 {
		return nil
	}
	c, err := r.compared(ctx, b.Origin)
	if slices.Contains(c.Diverged, b.TakenFrom) {
		return errDivergedMember
	}
	return err
}

// divergedError refuses a backup that has a divergedFile.
type divergedError struct{ name cluster.BackupName }

func (e divergedError) Error() string {
	return fmt.Sprintf("backup %s is from a member whose data was later found to differ from the others' "+
		"(to use it all the same, delete %s)", e.name, key(e.name, divergedFile))
}
