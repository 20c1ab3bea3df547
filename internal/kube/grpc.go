package kube

import (
	"context"
	"crypto/tls"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// servesGRPC reports whether etcd answers gRPC at url. With listen-client-http-urls set, etcd's client port answers
// no HTTP.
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
