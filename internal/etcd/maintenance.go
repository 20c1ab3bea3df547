package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// maintenanceTimeout is for calls that read or rewrite the whole database.
const maintenanceTimeout = 10 * time.Minute

// Defragment shrinks this member's database. The member answers nothing meanwhile.
func (c *Client) Defragment(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	if _, err := c.maintenance().Defragment(ctx, &etcdserverpb.DefragmentRequest{}); err != nil {
		return fmt.Errorf("defragment: %w", rpctypes.Error(err))
	}
	return nil
}

// Compact drops the history before a revision.
func (c *Client) Compact(ctx context.Context, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	_, err := c.V3.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compact: %w", err)
	}
	return nil
}

// Disarm clears every NOSPACE alarm.
func (c *Client) Disarm(ctx context.Context) error {
	return c.disarm(ctx, etcdserverpb.AlarmType_NOSPACE)
}

// ClearCorrupt clears every CORRUPT alarm.
func (c *Client) ClearCorrupt(ctx context.Context) error {
	return c.disarm(ctx, etcdserverpb.AlarmType_CORRUPT)
}

func (c *Client) disarm(ctx context.Context, kind etcdserverpb.AlarmType) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	alarms, err := c.V3.AlarmList(ctx)
	for i := 0; err == nil && i < len(alarms.Alarms); i++ {
		if alarm := alarms.Alarms[i]; alarm.Alarm == kind {
			_, err = c.V3.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
		}
	}
	if err != nil {
		return fmt.Errorf("clear the %s alarm: %w", kind, err)
	}
	return nil
}

// Hash is a checksum of a member's history. Only hashes with the same Compacted can be compared.
type Hash struct {
	Sum       uint32
	Compacted int64
}

// HashAt returns the member's Hash up to a revision. It needs 3.3.
func (c *Client) HashAt(ctx context.Context, revision int64) (Hash, error) {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	// After a quorum read, the member has reached the revision. The client repeats a read until its time is up, so one
	// that has died would hold up every other comparison.
	reading, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	if _, err := c.V3.Get(reading, "\x00", clientv3.WithCountOnly()); err != nil {
		return Hash{}, err
	}
	// The member applies no write during HashKV, which is slow if it must read pages from the disk one by one. So Hash
	// brings them into memory first. It holds up no write, but cannot replace HashKV: its sum differs between members.
	if _, err := c.maintenance().Hash(ctx, &etcdserverpb.HashRequest{}); err != nil {
		return Hash{}, rpctypes.Error(err)
	}
	out, err := c.maintenance().HashKV(ctx, &etcdserverpb.HashKVRequest{Revision: revision})
	if err != nil {
		return Hash{}, rpctypes.Error(err)
	}
	return Hash{out.Hash, out.CompactRevision}, nil
}
