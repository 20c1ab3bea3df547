package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
)

const (
	// probeTimeout is longer than an election, so that one does not show as an outage.
	probeTimeout = 3 * time.Second
	callTimeout  = 15 * time.Second
)

// Client talks to one member, in whichever API its version has. It is safe for concurrent use.
type Client struct {
	url     string
	version cluster.Version
	http    *http.Client
	// V3 is nil for etcd2.
	V3 *clientv3.Client

	noV2        atomic.Bool  // set once the member has been seen not to serve the v2 API
	untilAlarms atomic.Int32 // counts down the probes
}

// Dial returns a client of the member at url, which need not be up yet. It uses secure for https.
func Dial(url string, version cluster.Version, secure *tls.Config) (*Client, error) {
	if !strings.HasPrefix(url, "https:") {
		secure = nil
	}
	c := &Client{url: url, version: version, http: &http.Client{Transport: &http.Transport{
		TLSClientConfig: secure, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}}}
	if version.IsV2() {
		return c, nil
	}
	var err error
	c.V3, err = clientv3.New(clientv3.Config{
		Endpoints: []string{url}, TLS: secure, Logger: zap.NewNop(), MaxCallSendMsgSize: 1 << 30,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(),
			// With a fixed window, neither side pings to find one, or sends an update for every piece of a snapshot.
			grpc.WithInitialWindowSize(4 << 20), grpc.WithInitialConnWindowSize(8 << 20), grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.2, MaxDelay: 250 * time.Millisecond},
				MinConnectTimeout: probeTimeout,
			})},
	})
	return c, err
}

// Close ends the client's connections.
func (c *Client) Close() {
	c.http.CloseIdleConnections()
	if c.V3 != nil {
		_ = c.V3.Close()
	}
}

// Health asks the member how it is. It never uses /health, which on some versions leaves v2
// entries in the log that stop 3.6 from starting.
func (c *Client) Health(ctx context.Context) cluster.Health {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var h cluster.Health
	err := c.askVersions(ctx, &h)
	if err == nil {
		// This comes first because it needs no quorum: a second voter must find itself listed before there is one again.
		h.Members, _ = c.Members(ctx)
	}
	if err == nil && c.V3 == nil {
		err = c.healthV2(ctx, &h)
	} else if err == nil {
		err = c.healthV3(ctx, &h)
	}
	h.Serving = err == nil
	switch {
	case err == nil:
	case h.Version.IsZero() && (ctx.Err() != nil || strings.Contains(err.Error(), "connection re") || errors.Is(err, io.EOF)):
		h.Problem = "its etcd does not answer"
	case ctx.Err() != nil:
		h.Problem = "its etcd cannot reach a quorum"
	default:
		h.Problem = "its etcd says: " + err.Error()
	}
	return h
}

func (c *Client) askVersions(ctx context.Context, h *cluster.Health) error {
	var versions struct{ Etcdserver, Etcdcluster, Storage string }
	if _, err := c.call(ctx, http.MethodGet, "/version", nil, &versions); err != nil {
		return err
	}
	h.Version, _ = cluster.ParseVersion(versions.Etcdserver)
	h.ClusterVersion, _ = cluster.ParseVersion(versions.Etcdcluster)
	h.StorageVersion, _ = cluster.ParseVersion(versions.Storage)
	return nil
}

func denied(err error) bool {
	return errors.Is(err, rpctypes.ErrUserEmpty) || errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrUserNotFound)
}

func (c *Client) healthV3(ctx context.Context, h *cluster.Health) error {
	status, err := c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(true))
	// Older versions drop a read that they get during an election, and leave it to time out.
	for err == nil && status.Leader == 0 {
		h.ID, h.Revision = cluster.MemberID(status.Header.MemberId), status.Header.Revision
		time.Sleep(20 * time.Millisecond)
		status, err = c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{})
	}
	if err = rpctypes.Error(err); err != nil && !denied(err) {
		return err
	} else if err == nil {
		h.ID, h.RaftLeader = cluster.MemberID(status.Header.MemberId), status.Leader == status.Header.MemberId
		h.Revision, h.DBBytes, h.DBInUse = status.Header.Revision, status.DbSize, status.DbSizeInUse
		if status.IsLearner {
			return errors.New("it is still catching up, as a learner")
		}
	}
	// Permission is checked after the quorum has answered, so a refusal shows as much as a reply.
	_, err = c.V3.Get(ctx, "\x00", clientv3.WithCountOnly())
	if h.Denied = denied(err); err != nil && !h.Denied {
		return err
	}
	// Asking for alarms is a write to the log, so it is done only with cause: from 3.4 the status gives
	// one, and before that it is asked now and then, or again while there is one.
	if status != nil && len(status.Errors) > 0 || !c.version.AtLeast(3, 4) && c.untilAlarms.Add(-1) < 0 {
		if c.askAlarms(ctx, h); !h.NoSpace {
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
	}
}

// maintenance uses the open connection, where the client's own methods would dial again.
func (c *Client) maintenance() etcdserverpb.MaintenanceClient {
	return etcdserverpb.NewMaintenanceClient(c.V3.ActiveConnection())
}

// Revision is the member's own, without asking the others.
func (c *Client) Revision(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := c.V3.Get(ctx, "\x00", clientv3.WithCountOnly(), clientv3.WithSerializable())
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}

// Barrier returns once the member's log holds everything that was committed when it was called.
func (c *Client) Barrier(ctx context.Context) error {
	if c.V3 == nil {
		_, err := c.ProbeV2(ctx, absentKey)
		return err
	}
	return c.Nudge(ctx, 1)
}

// Nudge puts entries in the log that change nothing. They pass even when the quota is full.
func (c *Client) Nudge(ctx context.Context, entries int) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for range entries {
		if _, err := c.V3.AlarmList(ctx); err != nil {
			return fmt.Errorf("write to etcd's log: %w", err)
		}
	}
	return nil
}

// Snapshot streams the v3 database and its hash, with at least every write acknowledged so far.
func (c *Client) Snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(callTimeout, func() { cancel(errors.New("etcd stopped sending its snapshot")) })
	defer stalled.Stop()
	_, err := c.V3.Get(ctx, "\x00", clientv3.WithCountOnly())
	var stream etcdserverpb.Maintenance_SnapshotClient
	if err == nil {
		stream, err = c.maintenance().Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	}
	for err == nil {
		var piece *etcdserverpb.SnapshotResponse
		stalled.Reset(time.Minute)
		if piece, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			stalled.Stop() // a slow writer is not etcd's fault
			if _, err := w.Write(piece.Blob); err != nil {
				return err
			}
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("read etcd's snapshot: %w", rpctypes.Error(err))
}

// HasV3Keys reports whether the v3 keyspace holds anything.
func (c *Client) HasV3Keys(ctx context.Context) (bool, error) {
	if c.V3 == nil {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.V3.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithCountOnly())
	return err == nil && reply.Count > 0, err
}
