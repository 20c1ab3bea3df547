package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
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

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	// probeTimeout is longer than an election, so that one does not show as an outage.
	probeTimeout = 3 * time.Second
	callTimeout  = 15 * time.Second
)

// Client talks to one member, in whichever API its version has. It is safe for concurrent use.
type Client struct {
	// url is the URL of the HTTP API. grpcAtURL is true if gRPC is dialled at the same URL.
	url       string
	grpcAtURL bool
	version   cluster.Version
	http      *http.Client
	// V3 is nil for etcd2.
	V3 *clientv3.Client

	noV2        atomic.Bool  // set once the member has been seen not to serve the v2 API
	untilAlarms atomic.Int32 // how many probes remain before alarms are asked for again
}

// Dial returns a client of the member at url, which need not be up yet. It uses secure for https.
func Dial(url string, version cluster.Version, secure *tls.Config) (*Client, error) {
	return DialThrough(nil, url, url, version, secure)
}

// Connect makes a connection for the host and port in a URL.
type Connect func(ctx context.Context, address string) (net.Conn, error)

// DialThrough is [Dial] with connections of the caller's making, unless connect is nil, and for a member that may serve
// its HTTP API at another URL than gRPC.
func DialThrough(connect Connect, url, httpURL string, version cluster.Version, secure *tls.Config) (*Client, error) {
	transport := &http.Transport{TLSClientConfig: secure, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute}
	dialer := grpc.WithNoProxy()
	if connect != nil {
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) { return connect(ctx, address) }
		dialer = grpc.WithContextDialer(connect)
	}
	c := &Client{url: httpURL, grpcAtURL: url == httpURL, version: version, http: &http.Client{Transport: transport}}
	if version.IsV2() {
		return c, nil
	}
	if !strings.HasPrefix(url, "https:") {
		secure = nil
	}
	var err error
	c.V3, err = clientv3.New(clientv3.Config{
		Endpoints: []string{url}, TLS: secure, Logger: zap.NewNop(), MaxCallSendMsgSize: 1 << 30,
		DialOptions: []grpc.DialOption{
			dialer,
			// With a fixed window, neither side pings to estimate one, or sends a window update for every piece of a snapshot.
			grpc.WithInitialWindowSize(4 << 20), grpc.WithInitialConnWindowSize(8 << 20),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.2, MaxDelay: 250 * time.Millisecond},
				MinConnectTimeout: probeTimeout,
			}),
		},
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

// denied reports whether etcd's authentication refused a call.
func denied(err error) bool {
	return errors.Is(err, rpctypes.ErrUserEmpty) || errors.Is(err, rpctypes.ErrPermissionDenied) ||
		errors.Is(err, rpctypes.ErrUserNotFound)
}

// maintenance uses the open connection, where the client's own methods would dial again.
func (c *Client) maintenance() etcdserverpb.MaintenanceClient {
	return etcdserverpb.NewMaintenanceClient(c.V3.ActiveConnection())
}

// metrics returns as much of the member's metrics as it sends within a second.
func (c *Client) metrics(ctx context.Context) []byte {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url+"/metrics", nil)
	if err != nil {
		return nil
	}
	request.Header.Set("Accept-Encoding", "identity") // compressing would cost more than sending
	response, err := c.http.Do(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	return text
}

// Revision returns the member's own revision, without asking the others.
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

// Nudge puts entries in the log that change nothing. etcd accepts them even when the quota is full.
func (c *Client) Nudge(ctx context.Context, entries int) error {
	for range entries {
		ctx, cancel := context.WithTimeout(ctx, callTimeout) // for each, or a slow cluster would never get through a hundred
		_, err := c.V3.AlarmList(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("write to etcd's log: %w", err)
		}
	}
	return nil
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
