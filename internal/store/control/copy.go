package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

const copyKey store.Key = "pilot/copy.json"

// copyNote is the content of copyKey, which marks a second store.
type copyNote struct {
	Format int `json:"format"`
	// Of is the URL of the first store.
	Of string `json:"of"`
}

// ClaimCopy returns nil if to may hold the copy of from: it is marked as that copy, or it is empty and is marked now.
// It refuses a store that agents have run in, so that the copy never overwrites or prunes what another cluster needs.
func ClaimCopy(ctx context.Context, from, to store.Store) error {
	if to.URL() == from.URL() {
		return fmt.Errorf("%s is this cluster's own store: give copyTo another, or remove it from %s", to.URL(), settingsKey)
	}
	switch _, _, err := to.Get(ctx, recordKey, 0); {
	case err == nil || errors.Is(err, store.ErrTooLarge):
		return fmt.Errorf("agents have used %s as their store: give copyTo another", to.URL())
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	switch note, _, err := read(ctx, to, copyKey, store.Absent, Decode[copyNote]); {
	case err != nil:
		return err
	case note == nil:
		return claimEmpty(ctx, from, to)
	case note.Of != from.URL():
		return fmt.Errorf("%s holds the copy of %s: give copyTo another store", to.URL(), cluster.Quote(note.Of))
	}
	return nil
}

func claimEmpty(ctx context.Context, from, to store.Store) error {
	for _, prefix := range []store.Key{"control/", "pilot/", "2"} { // backups are named by their year
		found, err := to.List(ctx, prefix, "", "")
		if err != nil {
			return err
		}
		if len(found) > 0 {
			return fmt.Errorf("%s holds %s, and is no copy of this store: give copyTo an empty one", to.URL(), cluster.Quote(string(found[0].Key)))
		}
	}
	_, err := to.Swap(ctx, copyKey, encode(copyNote{Format: cluster.Format, Of: from.URL()}), store.Absent)
	return err
}

// CopyFiles gives a second store the control files that agents need to recover the cluster there. The marker comes
// first, so that they never form an empty one. Settings that cannot be read leave the last good copy in place.
func CopyFiles(ctx context.Context, from, to store.Store, spec cluster.Spec, now time.Time) error {
	if err := WriteMarker(ctx, to, now); err != nil {
		return err
	}
	settings, err := ReadFile(ctx, from, settingsKey)
	if err == nil && (Files{Settings: settings}).Desired().Settings != nil {
		err = to.Put(ctx, settingsKey, settings.Body)
	}
	if err != nil {
		return err
	}
	return to.Put(ctx, SpecKey, EncodeSpec(spec))
}

// Recipients returns the keys that a backup must be encrypted to. It fails if the settings leave that in doubt.
func Recipients(ctx context.Context, s store.Store) ([]cluster.Recipient, error) {
	settings, err := ReadFile(ctx, s, settingsKey)
	if err != nil {
		return nil, err
	}
	desired := Files{Settings: settings}.Desired()
	if desired.SettingsProblem != "" {
		return nil, fmt.Errorf("%s; correct that first, since the file says whether backups are encrypted", desired.SettingsProblem)
	}
	record, err := RecordIfUsable(ctx, s)
	if err != nil {
		return nil, err
	}
	var goal cluster.Goal
	if record != nil {
		goal = record.Goal
	}
	return goal.With(desired).Settings.AgeRecipients, nil
}
