package migrate

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/kube/calico"
)

// CheckComplete refuses unless a finished conversion is waiting to be completed.
func (c Calico) CheckComplete(ctx context.Context) error {
	m, err := c.marker(ctx)
	switch {
	case err != nil:
		return err
	case m.Progress == notBegun:
		return refuse(`nothing has been converted that waits to be completed: run "etcd-pilot calico convert" first`)
	case m.Progress == writing:
		return refuse(`the conversion did not finish: run "etcd-pilot calico convert" again`)
	}
	_, err = c.whilePaused(ctx, m)
	return err
}

// Complete marks the v3 data ready, and only then deletes the v2 data.
func (c Calico) Complete(ctx context.Context) error {
	m, err := c.marker(ctx)
	if err != nil || m.Progress == notBegun {
		return err
	} else if m.Progress == writing {
		return errOvertaken
	}
	live, err := c.whilePaused(ctx, m)
	if err != nil {
		return err
	}
	if m.Progress == written {
		if m, err = c.markReady(ctx, m); err != nil {
			return err
		}
	}
	if _, there := live.Get(calico.Root); there {
		if err := c.Client.DeleteV2(ctx, calico.Root, true); err != nil {
			return err
		}
	}
	return c.end(ctx, m)
}

func (c Calico) markReady(ctx context.Context, m marker) (marker, error) {
	info, err := c.get(ctx, calico.InfoKey)
	if err != nil {
		return m, err
	} else if len(info.Kvs) == 0 {
		return m, refuse(`%s has been deleted: run "etcd-pilot calico abort", and convert again`, calico.InfoKey)
	}
	ready, err := calico.MarkReady(string(info.Kvs[0].Value))
	if err != nil {
		return m, refusal{err}
	}
	conditions := append(m.unchanged(), unchanged(calico.InfoKey, info.Kvs[0].ModRevision)...)
	return c.advance(ctx, conditions, completing, clientv3.OpPut(calico.InfoKey, ready))
}

// CheckAbort refuses unless a conversion has begun, and its data has not yet been marked ready for Calico 3.
func (c Calico) CheckAbort(ctx context.Context) error {
	switch m, err := c.marker(ctx); {
	case err != nil:
		return err
	case m.Progress == notBegun:
		return refuse("no conversion is under way, so there is nothing to abort; " +
			"the way back from a completed one is to restore the backup from before it")
	case m.Progress == completing:
		return refuse(`Calico 3 is using the data: finish with "etcd-pilot calico complete"`)
	}
	return nil
}

// Abort removes the converted data, and resumes Calico 2. It deletes the marker last, so that an interrupted abort
// can be repeated.
func (c Calico) Abort(ctx context.Context) error {
	m, err := c.marker(ctx)
	if err != nil || m.Progress == notBegun {
		return err
	} else if m.Progress == completing {
		return errOvertaken
	}
	if m, err = c.advance(ctx, m.unchanged(), writing, removeConverted()...); err != nil {
		return err
	}
	if err := c.setReady(ctx, "false", "true"); err != nil {
		return err
	}
	return c.end(ctx, m)
}
