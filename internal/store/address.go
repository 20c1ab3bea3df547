package store

import (
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// scheme is a kind of store.
type scheme string

const (
	inS3        scheme = "s3"
	inGoogle    scheme = "gs"
	inAzure     scheme = "azureblob"
	inDirectory scheme = "file"
)

// address is a store's URL, taken apart. The path is clean, and begins with "/".
type address struct {
	scheme     scheme
	host, path string
}

// CheckURL fails with [ErrBadURL] unless a URL can name a store. The error quotes nothing that may be a credential.
func CheckURL(rawURL string) error {
	_, err := parseURL(rawURL)
	return err
}

func parseURL(rawURL string) (address, error) {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		// Not quoted: what stands before an "@" or after a "?" may be a credential.
		return address{}, fmt.Errorf("the store's URL is malformed, or has a user or a query: %w", ErrBadURL)
	}
	a, valid := address{scheme(u.Scheme), u.Host, path.Clean("/" + u.Path)}, false
	switch a.scheme {
	case inS3, inGoogle:
		valid = a.host != "" && u.Port() == ""
	case inAzure:
		_, valid = azurePlaceOf(a)
	case inDirectory:
		valid = a.host == "" && a.path != "/"
	}
	if !valid {
		return address{}, fmt.Errorf("%s is not a store: %w", cluster.Quote(rawURL), ErrBadURL)
	}
	return a, nil
}

// asPrefix turns a clean path into what the names of its objects begin with: nothing, or something that ends in "/".
func asPrefix(path string) string { return strings.TrimPrefix(strings.TrimSuffix(path, "/")+"/", "/") }
