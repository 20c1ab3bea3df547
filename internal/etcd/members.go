package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// Members returns the member list as this member has it, sorted by ID.
func (c *Client) Members(ctx context.Context) (members []cluster.Member, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if c.V3 == nil {
		members, err = c.membersV2(ctx)
	} else {
		members, err = c.membersV3(ctx)
	}
	slices.SortFunc(members, func(a, b cluster.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members, err
}

func (c *Client) membersV3(ctx context.Context) (members []cluster.Member, err error) {
	list, err := c.V3.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, err
	}
	for _, m := range list.Members {
		members = append(members, cluster.Member{
			ID: cluster.MemberID(m.ID), Name: cluster.Name(m.Name), PeerURL: strings.Join(m.PeerURLs, ","), Learner: m.IsLearner,
		})
	}
	return members, nil
}

// change makes one change of members, unless the member list shows that it has been made already.
func (c *Client) change(ctx context.Context, what string, made func([]cluster.Member) bool, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	c.Health(ctx) // with a quorum, this brings the member's list up to date
	members, err := c.Members(ctx)
	if err == nil && !made(members) {
		err = do(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func has(match func(cluster.Member) bool) func([]cluster.Member) bool {
	return func(members []cluster.Member) bool { return slices.ContainsFunc(members, match) }
}

// Add adds a member with a peer URL. Ask for a learner only if every server is 3.4 or
// later: an older one silently adds a voter.
func (c *Client) Add(ctx context.Context, peerURL string, learner bool) error {
	added := has(func(m cluster.Member) bool { return m.PeerURL == peerURL })
	return c.change(ctx, "add a member", added, func(ctx context.Context) (err error) {
		switch {
		case c.V3 == nil:
			_, err = c.call(ctx, http.MethodPost, "/v2/members", peerURLs(peerURL), nil)
		case learner:
			_, err = c.V3.MemberAddAsLearner(ctx, []string{peerURL})
		default:
			_, err = c.V3.MemberAdd(ctx, []string{peerURL})
		}
		return err
	})
}

// Promote makes a learner a voter. etcd refuses until it has caught up.
func (c *Client) Promote(ctx context.Context, id cluster.MemberID) error {
	promoted := has(func(m cluster.Member) bool { return m.ID == id && !m.Learner })
	return c.change(ctx, "promote a learner", promoted, func(ctx context.Context) error {
		_, err := c.V3.MemberPromote(ctx, uint64(id))
		return err
	})
}

// Remove takes a member out of the list.
func (c *Client) Remove(ctx context.Context, id cluster.MemberID) error {
	listed := has(func(m cluster.Member) bool { return m.ID == id })
	removed := func(members []cluster.Member) bool { return !listed(members) }
	return c.change(ctx, "remove a member", removed, func(ctx context.Context) (err error) {
		if c.V3 == nil {
			_, err = c.call(ctx, http.MethodDelete, memberPath(id), nil, nil)
		} else {
			_, err = c.V3.MemberRemove(ctx, uint64(id))
		}
		return err
	})
}

// SetPeerURL changes a member's peer URL.
func (c *Client) SetPeerURL(ctx context.Context, id cluster.MemberID, peerURL string) error {
	updated := has(func(m cluster.Member) bool { return m.ID == id && m.PeerURL == peerURL })
	return c.change(ctx, "update a peer URL", updated, func(ctx context.Context) (err error) {
		if c.V3 == nil {
			_, err = c.call(ctx, http.MethodPut, memberPath(id), peerURLs(peerURL), nil)
		} else {
			_, err = c.V3.MemberUpdate(ctx, uint64(id), []string{peerURL})
		}
		return err
	})
}

// HandOver passes raft's leadership to another member, if this one has it. Before 3.3 it does
// nothing: 3.1 and 3.2 hand over by themselves on SIGTERM, and etcd2 cannot.
func (c *Client) HandOver(ctx context.Context, to cluster.MemberID) error {
	if !c.version.AtLeast(3, 3) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// etcd answers only at its next heartbeat, 100 ms later, and clients are held back meanwhile.
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	var moved atomic.Bool
	watching.Go(func() {
		for pause.For(ctx, 2*time.Millisecond) {
			if status, err := c.maintenance().Status(ctx, &etcdserverpb.StatusRequest{}); err == nil && status.Leader == uint64(to) {
				moved.Store(true)
				cancel()
			}
		}
	})
	if _, err := c.V3.MoveLeader(ctx, uint64(to)); err != nil && !moved.Load() && !errors.Is(err, rpctypes.ErrNotLeader) {
		return fmt.Errorf("hand over raft's leadership: %w", err)
	}
	return nil
}
