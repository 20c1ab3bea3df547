package operator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

const agentTimeout = 5 * time.Second

// Agent is the HOST:PORT of an agent's HTTP server.
type Agent string

// ParseAgent reads HOST:PORT, or a URL with those. Without a port it takes the given one.
func ParseAgent(text string, port uint16) (Agent, error) {
	address := strings.TrimSpace(text)
	if ip := net.ParseIP(address); ip != nil {
		address = net.JoinHostPort(address, strconv.Itoa(int(port)))
	}
	u, err := url.Parse("http://" + strings.TrimPrefix(address, "http://"))
	if err == nil && u.Port() != "" {
		var given uint64
		given, err = strconv.ParseUint(u.Port(), 10, 16)
		port = uint16(given)
	}
	if err != nil || u.Hostname() == "" || u.User != nil || port == 0 || strings.TrimSuffix(u.Path, "/") != "" && u.Path != "/status" {
		return "", fmt.Errorf("%s is not an agent's address: write HOST:PORT, with the port of its --http-port", cluster.Quote(text))
	}
	return Agent(net.JoinHostPort(u.Hostname(), strconv.Itoa(int(port)))), nil
}

// Get returns what the agent serves at a path.
func (a Agent) Get(ctx context.Context, path string) ([]byte, error) {
	const limit = 4 << 20
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "http", Host: string(a), Path: path}).String(), nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Timeout: agentTimeout, Transport: &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // no agent redirects
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no agent answers at %s (%w): check that it runs, and that this is its --http-port", a, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s with status %d: either this is not an agent's --http-port, "+
			"or its agent keeps failing, and its log says why", a, path, response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, limit))
}

// Status returns the leader's status as the agent has it or, marked stale, what the agent sees by itself.
func (a Agent) Status(ctx context.Context) (cluster.Status, error) {
	raw, err := a.Get(ctx, "/status")
	if err != nil {
		return cluster.Status{}, err
	}
	s, err := control.Decode[cluster.Status](raw)
	if errors.Is(err, control.ErrGarbled) {
		return cluster.Status{}, fmt.Errorf("%s does not answer with a status: check that this is an agent's --http-port", a)
	} else if err != nil {
		return cluster.Status{}, fmt.Errorf("read the status from %s: %w", a, err)
	}
	return s.WithCodes(), nil
}
