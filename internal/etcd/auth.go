package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// AuthEnabled reports whether etcd's own authentication is on. Before 3.5 there is no call for that,
// so it logs in as a user that does not exist, and looks at the error. It needs 3.2: 3.1 gives the same error either way.
func (c *Client) AuthEnabled(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	login := &etcdserverpb.AuthenticateRequest{Name: "etcd-pilot asks whether authentication is on"}
	_, err := etcdserverpb.NewAuthClient(c.V3.ActiveConnection()).Authenticate(ctx, login)
	switch err = rpctypes.Error(err); {
	case errors.Is(err, rpctypes.ErrAuthNotEnabled):
		return false, nil
	case errors.Is(err, rpctypes.ErrAuthFailed):
		return true, nil
	}
	return false, err
}
