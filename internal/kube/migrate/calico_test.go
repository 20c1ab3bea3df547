package migrate

import (
	"context"
	"errors"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
)

// converted is a conversion that waits to be completed.
func converted(t *testing.T, between *func()) Calico {
	c := Calico{Member: member(t, between, calico.ReadyKey, "true", "/calico/v1/config/CalicoVersion", "v2.6.5")}
	must(t, c.Pause(t.Context()))
	_, err := c.Convert(t.Context())
	must(t, err)
	return c
}

func halfCompleted(t *testing.T, between *func()) Calico {
	c := converted(t, between)
	if err := (Calico{Member: withoutV2(t, c.Member)}).Complete(t.Context()); err == nil {
		t.Fatal("the v2 data was deleted")
	}
	return c
}

func TestCalico2ResumedHalfwayThroughCompleteIsPausedAgain(t *testing.T) {
	c, ctx := halfCompleted(t, new(func())), t.Context()
	const byCalico2, byCalico3 = calico.IPAM + "handle/2", calico.IPAM + "handle/3"
	_, err := c.Client.V3.Put(ctx, byCalico3, "{}")
	must(t, errors.Join(err, c.Client.PutV2(ctx, calico.ReadyKey, "true", false, 0), c.Client.PutV2(ctx, byCalico2, "{", false, 0)))
	refused(t, c.CheckAbort(ctx), "calico complete")
	refused(t, c.CheckComplete(ctx), `"etcd-pilot calico convert" to pause`)
	refused(t, c.Complete(ctx), `"etcd-pilot calico convert" to pause`)

	report, err := c.Plan(ctx)
	must(t, errors.Join(err, stoppedBy(report)))
	if done, err := c.CheckConvert(ctx); done != "" || err != nil {
		t.Fatalf("got %q, %v", done, err)
	}
	must(t, c.Pause(ctx))
	_, err = c.Convert(ctx)
	must(t, errors.Join(err, c.CheckComplete(ctx)))
	if _, found, _ := c.Client.GetV2(ctx, byCalico2); !found {
		t.Fatal("Calico 2's write is not there for the backup")
	}
	must(t, c.Complete(ctx))
	if got := values(t, c.Member, "/"); got[byCalico3] != "{}" || got[MarkerKey] != "" {
		t.Fatalf("v3 holds %v", got)
	}
}

func TestCompleteStopsIfCalico2WasResumedAfterTheCheck(t *testing.T) {
	c := converted(t, new(func()))
	must(t, c.Client.PutV2(t.Context(), calico.ReadyKey, "true", false, 0))
	refused(t, c.Complete(t.Context()), "calico abort")
	must(t, c.CheckAbort(t.Context()))
}

func TestAStalledLeaderLeavesALaterMarker(t *testing.T) {
	for name, end := range map[string]func(Calico, context.Context) error{"complete": Calico.Complete, "abort": Calico.Abort} {
		t.Run(name, func(t *testing.T) {
			var between func()
			begin := map[string]func(*testing.T, *func()) Calico{"complete": halfCompleted, "abort": converted}[name]
			c := begin(t, &between)
			between = func() { must(t, errors.Join(end(c, t.Context()), c.Pause(t.Context()))) }
			err := end(c, t.Context())
			if m, _ := c.marker(t.Context()); m.Progress != writing || !errors.Is(err, errOvertaken) {
				t.Fatalf("got %v, and the marker is %+v", err, m)
			}
		})
	}
}
