package kube

import (
	"context"
	"crypto/tls"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// servesGRPC is for an endpoint that does not answer HTTP, as etcd's client port does not with listen-client-http-urls.
func servesGRPC(ctx context.Context, secure *tls.Config, url string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	client, err := etcd.Dial(url, etcd.LinkedVersion, secure)
	if err != nil {
		return false
	}
	defer client.Close()
	return client.Health(ctx).Serving
}
