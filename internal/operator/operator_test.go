package operator

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestProgressShowsNoStatusFromBeforeTheChange(t *testing.T) {
	const waiting = "waiting for the leader to see the change"
	version := cluster.MustVersion("3.6.17")
	wait := func(ctx context.Context, o Operator) error {
		_, err := o.Wait(ctx, cluster.Version{})
		return err
	}
	for name, c := range map[string]struct {
		first   string
		command func(context.Context, Operator) error
	}{
		"resume": {waiting, func(ctx context.Context, o Operator) error {
			_, err := o.Ask(ctx, cluster.Request{Kind: cluster.AskResume}, true)
			return err
		}},
		"set-version": {waiting, func(ctx context.Context, o Operator) error {
			testenv.Must(t, control.WriteVersion(ctx, o.Store, version))
			o.Written.Version = version
			return wait(ctx, o)
		}},
		"wait": {"old", wait},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		s, err := store.Open(ctx, "file://"+t.TempDir())
		testenv.Must(t, err)
		// publish is a leader that reads the control files, and answers the request.
		publish := func(phase cluster.Phase, reason string) {
			files, err := control.ReadFiles(ctx, s)
			testenv.Must(t, err)
			request, _, err := control.ReadRequest(ctx, s)
			testenv.Must(t, err)
			record := &cluster.Record{Answers: cluster.Answers{{ID: request.ID, Result: cluster.Done}}}
			testenv.Must(t, control.WriteStatus(ctx, s, cluster.Published{
				Status: cluster.Status{Format: cluster.Format, UpdatedAt: time.Now(), Phase: phase, Code: cluster.CodePaused, Reason: reason},
				View:   &cluster.View{Desired: files.Desired(), Local: cluster.Local{Record: record}},
			}))
		}
		publish(cluster.Blocked, "old")
		var shown []string
		err = c.command(ctx, Operator{Store: s, Progress: func(status cluster.Status) {
			shown = append(shown, status.Reason)
			if len(shown) == 2 {
				publish(cluster.Ready, "new")
			}
		}})
		cancel()
		if got := slices.Compact(shown); err != nil || !slices.Equal(got, []string{c.first, "new"}) {
			t.Errorf("%s showed %q, and ended with %v", name, got, err)
		}
	}
}
