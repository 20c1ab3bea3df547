package etcd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Health probes the member. It never uses /health, which on some versions leaves v2
// entries in the log that stop 3.6 from starting.
func (c *Client) Health(ctx context.Context) cluster.Health {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var h cluster.Health
	err := c.askVersions(probing, &h)
	answers := err == nil
	if answers && c.V3 == nil {
		err = c.healthV2(probing, &h)
	} else if answers {
		err = c.healthV3(probing, &h)
	}
	late := probing.Err() != nil
	if answers {
		// The member list is read last: until a quorum has answered, a member that has just started may have replayed only
		// part of it. It is read even without a quorum, because a second voter must find itself listed before there is one.
		listing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		h.Members, _ = c.Members(listing)
	}
	h.Serving = err == nil
	switch {
	case err == nil:
	case h.Version.IsZero() && (late || strings.Contains(err.Error(), "connection re") || errors.Is(err, io.EOF)):
		h.Problem = "its etcd does not answer"
	case late:
		h.Problem = "its etcd cannot reach a quorum"
	default:
		h.Problem = "its etcd says: " + err.Error()
	}
	return h
}

func (c *Client) askVersions(ctx context.Context, h *cluster.Health) error {
	var versions struct{ Etcdserver, Etcdcluster, Storage string }
	if _, err := c.call(ctx, http.MethodGet, "/version", nil, &versions); err != nil {
		if c.version.AtLeast(3, 4) && !errors.Is(err, syscall.ECONNREFUSED) && c.speaksOnlyGRPC(ctx, h) {
			return nil
		}
		return err
	}
	h.Version, _ = cluster.ParseVersion(versions.Etcdserver)
	h.ClusterVersion, _ = cluster.ParseVersion(versions.Etcdcluster)
	h.StorageVersion, _ = cluster.ParseVersion(versions.Storage)
	return nil
}

// speaksOnlyGRPC finds the version of a member that has [HTTPFlag] set, and is dialled without its other URL.
func (c *Client) speaksOnlyGRPC(ctx context.Context, h *cluster.Health) bool {
	if !c.grpcAtURL {
		return false
	}
	status, err := c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{})
	if err == nil {
		h.Version, _ = cluster.ParseVersion(status.Version)
	}
	return err == nil || denied(rpctypes.Error(err))
}

func (c *Client) healthV3(ctx context.Context, h *cluster.Health) error {
	status, err := c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(true))
	// Older versions drop a read that they get during an election, and leave it to time out.
	for err == nil && status.Leader == 0 {
		h.ID, h.Revision = cluster.MemberID(status.Header.MemberId), status.Header.Revision
		time.Sleep(20 * time.Millisecond)
		status, err = c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{})
	}
	err = rpctypes.Error(err)
	if err != nil && !denied(err) {
		return err
	} else if err == nil {
		h.ID, h.RaftLeader = cluster.MemberID(status.Header.MemberId), status.Leader == status.Header.MemberId
		h.Revision, h.DBBytes, h.DBInUse = status.Header.Revision, status.DbSize, status.DbSizeInUse
		h.RaftIndex = int64(cmp.Or(status.RaftAppliedIndex, status.RaftIndex))
		h.Behind = max(0, int64(status.RaftIndex)-h.RaftIndex)
		if status.IsLearner {
			return errors.New("it is still catching up, as a learner")
		}
	}
	// Permission is checked after the quorum has answered, so a refusal shows the member to be healthy too.
	read, err := c.V3.Get(ctx, "\x00", clientv3.WithCountOnly())
	h.Denied = denied(err)
	if err != nil && !h.Denied {
		return err
	} else if err == nil {
		// The status may be from before it had caught up, with entries that it did not know of yet. Each revision is one of those.
		if status != nil {
			h.Behind = max(h.Behind, read.Header.Revision-h.Revision)
		}
		h.Revision = read.Header.Revision
	}
	// Asking for alarms adds an entry to the log, so it is done sparingly. From 3.4, the status shows when there is one.
	// Before 3.4, they are asked for after every ten probes, and on every probe while there is one.
	if status != nil && len(status.Errors) > 0 || !c.version.AtLeast(3, 4) && c.untilAlarms.Add(-1) < 0 {
		c.askAlarms(ctx, h)
		if !h.NoSpace && !h.Corrupt {
			c.untilAlarms.Store(10)
		}
	}
	if !c.noV2.Load() && c.version.HasV2() {
		if reply, err := c.call(ctx, http.MethodGet, keysPath+absentKey, nil, nil); err == nil || reply.index > 0 {
			h.V2Index = int64(reply.index)
		} else if reply.status != 0 {
			c.noV2.Store(true)
		}
	}
	return nil
}

func (c *Client) askAlarms(ctx context.Context, h *cluster.Health) {
	alarms, err := c.V3.AlarmList(ctx)
	if err != nil {
		return
	}
	for _, alarm := range alarms.Alarms {
		h.NoSpace = h.NoSpace || alarm.Alarm == etcdserverpb.AlarmType_NOSPACE
		h.Corrupt = h.Corrupt || alarm.Alarm == etcdserverpb.AlarmType_CORRUPT
	}
}

func (c *Client) healthV2(ctx context.Context, h *cluster.Health) error {
	var self struct {
		ID    cluster.MemberID
		State string
	}
	if _, err := c.call(ctx, http.MethodGet, "/v2/stats/self", nil, &self); err != nil {
		return err
	}
	h.ID, h.RaftLeader = self.ID, self.State == "StateLeader"
	index, err := c.ProbeV2(ctx, absentKey)
	h.V2Index, h.Denied = int64(index), errors.Is(err, errV2Auth)
	if h.Denied {
		// /health needs no password and makes a quorum read too. On etcd2 its log entry is harmless.
		_, err = c.call(ctx, http.MethodGet, "/health", nil, nil)
	}
	return err
}
