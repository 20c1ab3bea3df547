package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

const (
	keysPath  = "/v2/keys"
	absentKey = "/_etcd-pilot-absent"
	// maxReplyBytes is for member lists and single keys; nothing here lists a keyspace.
	maxReplyBytes = 64 << 20
)

// The v2 API's error codes.
const codeNotFound, codeChanged, codeNotFile, codeNotDir, codeUnauthorized = 100, 101, 102, 104, 110

type reply struct {
	status, code int
	index        uint64
}

// payload is a request's body.
type payload struct {
	contentType string
	bytes       []byte
}

// call makes one HTTP request, and decodes a successful answer's JSON into out, if that is not nil.
func (c *Client) call(ctx context.Context, method, path string, body *payload, out any) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if body == nil {
		body = &payload{}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body.bytes))
	if err != nil {
		return reply{}, err
	}
	if body.contentType != "" {
		request.Header.Set("Content-Type", body.contentType)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return reply{}, errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	r := reply{status: response.StatusCode}
	r.index, _ = strconv.ParseUint(response.Header.Get("X-Etcd-Index"), 10, 64)
	switch {
	case err != nil:
		return reply{}, err
	case r.status >= 300:
		failure := struct {
			ErrorCode int
			Message   string
		}{Message: response.Status}
		_ = json.Unmarshal(text, &failure)
		r.code = failure.ErrorCode
		return r, errors.New(failure.Message)
	case out != nil:
		return r, json.Unmarshal(text, out)
	}
	return r, nil
}

func keyPath(key string) string { return keysPath + (&url.URL{Path: key}).EscapedPath() }

var errV2Auth = errors.New(`v2 authentication is on, and the agent has no password: run "etcdctl auth disable"`)

// ProbeV2 makes a quorum read of a key that does not exist, and returns the v2 index.
func (c *Client) ProbeV2(ctx context.Context, key string) (uint64, error) {
	switch r, err := c.call(ctx, http.MethodGet, keyPath(key)+"?quorum=true", nil, nil); {
	case err == nil, r.code == codeNotFound:
		return r.index, nil
	case r.code == codeUnauthorized:
		return 0, errV2Auth
	default:
		return 0, fmt.Errorf("quorum read: %w", err)
	}
}

// PutV2 sets a key, or creates a directory unless it exists. A ttl of zero means no expiry.
func (c *Client) PutV2(ctx context.Context, key, value string, dir bool, ttl int64) error {
	form := url.Values{"value": {value}}
	if dir {
		form = url.Values{"dir": {"true"}}
	}
	if ttl > 0 {
		form.Set("ttl", strconv.FormatInt(ttl, 10))
	}
	body := &payload{"application/x-www-form-urlencoded", []byte(form.Encode())}
	r, err := c.call(ctx, http.MethodPut, keyPath(key), body, nil)
	if err != nil && (!dir || r.code != codeNotFile) {
		return fmt.Errorf("write the v2 key %s: %w", cluster.Quote(key), err)
	}
	return nil
}

// DeleteV2 removes a key, or a directory: with all in it if recursive, and otherwise only if it is empty.
func (c *Client) DeleteV2(ctx context.Context, key string, recursive bool) error {
	r, err := c.call(ctx, http.MethodDelete, keyPath(key)+"?dir=true&recursive="+strconv.FormatBool(recursive), nil, nil)
	if err != nil && r.code != codeNotFound && r.code != codeNotDir {
		return fmt.Errorf("delete the v2 key %s: %w", cluster.Quote(key), err)
	}
	return nil
}

// DeleteV2If removes a key, unless it has changed or gone since an index, and reports whether it did.
func (c *Client) DeleteV2If(ctx context.Context, key string, modified uint64) (deleted bool, err error) {
	r, err := c.call(ctx, http.MethodDelete, keyPath(key)+"?prevIndex="+strconv.FormatUint(modified, 10), nil, nil)
	if err != nil && !slices.Contains([]int{codeNotFound, codeChanged, codeNotFile, codeNotDir}, r.code) {
		return false, fmt.Errorf("delete the v2 key %s: %w", cluster.Quote(key), err)
	}
	return err == nil, nil
}

// GetV2 makes a quorum read of one key.
func (c *Client) GetV2(ctx context.Context, key string) (value string, found bool, err error) {
	var out struct{ Node struct{ Value string } }
	r, err := c.call(ctx, http.MethodGet, keyPath(key)+"?quorum=true", nil, &out)
	if err != nil && r.code != codeNotFound && r.code != codeNotDir {
		return "", false, fmt.Errorf("read the v2 key %s: %w", cluster.Quote(key), err)
	}
	return out.Node.Value, err == nil, nil
}

func peerURLs(peerURL string) *payload {
	body, _ := json.Marshal(map[string][]string{"peerURLs": {peerURL}})
	return &payload{"application/json", body}
}

func memberPath(id cluster.MemberID) string { return fmt.Sprintf("/v2/members/%x", uint64(id)) }

func (c *Client) membersV2(ctx context.Context) (members []cluster.Member, err error) {
	var out struct {
		Members []struct {
			ID       cluster.MemberID
			Name     cluster.Name
			PeerURLs []string
		}
	}
	_, err = c.call(ctx, http.MethodGet, "/v2/members", nil, &out)
	for _, m := range out.Members {
		members = append(members, cluster.Member{ID: m.ID, Name: m.Name, PeerURL: strings.Join(m.PeerURLs, ",")})
	}
	return members, err
}
