package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// Init writes the spec if the store has none, and reports whether it wrote it.
func (o Operator) Init(ctx context.Context, spec cluster.Spec) (wrote bool, err error) {
	if err := store.MakeRoot(o.Store); err != nil {
		return false, err
	}
	if err := store.Probe(ctx, o.Store, "init"); err != nil {
		return false, err
	}
	old, err := control.ReadFile(ctx, o.Store, control.SpecKey)
	if err != nil {
		return false, err
	}
	if old.Tag == store.Absent {
		_, err = o.Store.Swap(ctx, control.SpecKey, control.EncodeSpec(spec), store.Absent)
		if errors.Is(err, store.ErrConflict) {
			return o.Init(ctx, spec)
		}
		return err == nil, err
	}
	switch has, err := control.ParseSpec(old.Body); {
	case err != nil:
		return false, fmt.Errorf("%s already has a %s, which init never overwrites, and %w", o.Store.URL(), control.SpecKey, err)
	case has != spec:
		return false, fmt.Errorf("%s already has a spec, for %s at %s: "+
			"change it with set-version or set-members, or use another --store",
			o.Store.URL(), cluster.Members(has.Members), has.Version)
	}
	return false, nil
}

// SetMembers changes the size in the spec, and keeps its version.
func (o Operator) SetMembers(ctx context.Context, members int) error {
	old, err := control.ReadFile(ctx, o.Store, control.SpecKey)
	if err != nil {
		return err
	}
	spec, err := control.ParseSpec(old.Body)
	if err != nil { // The spec is missing or invalid, so take the version of the last good one from the record.
		record, _, recordErr := control.ReadRecord(ctx, o.Store)
		if record == nil {
			return cmp.Or(recordErr, fmt.Errorf(`%s has no cluster spec to change: run "etcd-pilot init"`, o.Store.URL()))
		}
		spec.Version = record.Goal.SpecVersion
	}
	spec.Members = members
	_, err = o.Store.Swap(ctx, control.SpecKey, control.EncodeSpec(spec), old.Tag)
	if errors.Is(err, store.ErrConflict) {
		return o.SetMembers(ctx, members)
	}
	return err
}
