package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"syscall"
	"time"
)

const probeTimeout = 2 * time.Second

func get(ctx context.Context, secure *tls.Config, url string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, nil, err
	}
	reply, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	body, err = io.ReadAll(io.LimitReader(reply.Body, 1<<20))
	return reply.StatusCode, body, err
}

// Liveness is what a probe of an apiserver shows.
type Liveness int

// The results of a probe.
const (
	// Stopped means that nothing listens on its port.
	Stopped Liveness = iota
	Unhealthy
	Healthy
)

// Probe checks an apiserver as kubelet does, without verifying its certificate or presenting one. So an apiserver
// that rejects anonymous requests counts as healthy if it answers at all.
func Probe(ctx context.Context, url string) Liveness {
	status, _, err := get(ctx, &tls.Config{InsecureSkipVerify: true}, url)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return Stopped
	case err == nil && (status == http.StatusOK || status == http.StatusUnauthorized || status == http.StatusForbidden):
		return Healthy
	}
	return Unhealthy
}
