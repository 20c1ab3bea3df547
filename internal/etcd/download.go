package etcd

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/pgzip"
	"golang.org/x/sync/semaphore"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// DefaultMirror is where etcd publishes its releases.
const DefaultMirror = "https://github.com/etcd-io/etcd/releases/download"

const (
	downloadTimeout = 10 * time.Minute
	// maxReleaseBytes is about five times the largest release, unpacked.
	maxReleaseBytes = 512 << 20
	maxSumsBytes    = 1 << 20
)

// Mirror is a copy of etcd's releases, in their layout.
type Mirror struct {
	base *url.URL
	// fetching lets one download run at a time, since all are unpacked in the same folder.
	fetching *semaphore.Weighted
}

// ParseMirror checks a mirror's URL.
func ParseMirror(raw string) (Mirror, error) {
	base, err := url.Parse(raw)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return Mirror{}, errors.New(`the mirror is not an http or https URL: give one, or "off"`)
	}
	return Mirror{base, semaphore.NewWeighted(1)}, nil
}

// Fetch puts a release's etcd at dir/VERSION/etcd, and writes nothing else from the archive. The archive must match
// one of the pinned checksums. If none is pinned, it must match the release's SHA256SUMS, or else a built-in checksum.
func (m Mirror) Fetch(ctx context.Context, v cluster.Version, pinned []string, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	if err := m.fetch(ctx, v, pinned, dir); err != nil {
		return fmt.Errorf("download etcd %s from %s: %w", v, m.base.Host, err) // the rest of the URL may hold a secret
	}
	return nil
}

func archiveName(v cluster.Version) string {
	return fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", v, runtime.GOARCH)
}

func (m Mirror) fetch(ctx context.Context, v cluster.Version, pinned []string, dir string) (err error) {
	if err := m.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.fetching.Release(1)
	final := filepath.Join(dir, v.String())
	if (Binary{path: filepath.Join(final, "etcd")}).described(ctx).Version == v { // another call has just fetched it
		return nil
	}
	archive, expected := archiveName(v), pinned
	if len(expected) == 0 {
		if expected, err = m.checksums(ctx, v); err != nil {
			return err
		}
	}
	body, err := m.get(ctx, v, archive)
	if err != nil {
		return err
	}
	defer body.Close()
	work := filepath.Join(dir, ".download")
	defer os.RemoveAll(work)
	if err := errors.Join(os.RemoveAll(work), disk.MkdirAll(work)); err != nil {
		return err
	}
	sum := sha256.New()
	summed := io.TeeReader(io.LimitReader(body, maxReleaseBytes), sum)
	binary := Binary{path: filepath.Join(work, "etcd")}
	if err := extract(summed, binary.path); err != nil {
		return fmt.Errorf("%s is cut short or damaged: %w", archive, err)
	}
	if _, err := io.Copy(io.Discard, summed); err != nil {
		return err
	}
	got := hex.EncodeToString(sum.Sum(nil))
	if len(expected) == 0 {
		return fmt.Errorf("no checksum of %s is published or built in: if a copy that you trust has the SHA-256 that "+
			"follows, add this line to control/settings.yaml: etcdChecksums: {%s: [%s]}", archive, v, got)
	}
	if !slices.ContainsFunc(expected, func(sum string) bool { return strings.EqualFold(sum, got) }) {
		return fmt.Errorf("%s has the checksum %s, not the expected one: check the mirror, and etcdChecksums in the settings",
			archive, got)
	}
	if err := os.Chmod(binary.path, 0o700); err != nil {
		return err
	}
	if is := binary.described(ctx).Version; is != v {
		return fmt.Errorf("the etcd in %s says it is %s", archive, cmp.Or(is.String(), "nothing"))
	}
	return errors.Join(os.RemoveAll(final), disk.Rename(work, final))
}

func (m Mirror) get(ctx context.Context, v cluster.Version, file string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.base.JoinPath("v"+v.String(), file).String(), nil)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	request.Header.Set("Accept-Encoding", "identity")
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout, transport.DisableKeepAlives = 30*time.Second, true
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, statusError{file, response.StatusCode}
	}
	return response.Body, nil
}

// statusError is the HTTP status that a mirror sent instead of a file.
type statusError struct {
	file   string
	status int
}

func (r statusError) Error() string { return fmt.Sprintf("%s: HTTP %d", r.file, r.status) }

// checksums returns no checksum, and no error, if neither the mirror nor this program has one for the release.
func (m Mirror) checksums(ctx context.Context, v cluster.Version) ([]string, error) {
	listed, err := m.published(ctx, v, archiveName(v))
	// A bucket that may not be listed answers 403 for a file that it lacks.
	refused, _ := errors.AsType[statusError](err)
	if err != nil && refused.status != http.StatusNotFound && refused.status != http.StatusForbidden {
		return nil, err
	}
	if known, ok := knownChecksums[archiveName(v)]; ok && len(listed) == 0 {
		return []string{known}, nil
	}
	return listed, nil
}

func (m Mirror) published(ctx context.Context, v cluster.Version, archive string) ([]string, error) {
	body, err := m.get(ctx, v, "SHA256SUMS")
	if err != nil {
		return nil, err
	}
	defer body.Close()
	list, err := io.ReadAll(io.LimitReader(body, maxSumsBytes))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(text.Decode(list)) {
		if fields := strings.Fields(line); len(fields) == 2 && path.Base(strings.TrimPrefix(fields[1], "*")) == archive {
			return fields[:1], nil
		}
	}
	return nil, nil
}

func extract(r io.Reader, to string) error {
	unzipped, err := pgzip.NewReader(r)
	if err != nil {
		return err
	}
	defer unzipped.Close() // it reads ahead, and must stop before the caller reads on from r
	for files := tar.NewReader(io.LimitReader(unzipped, maxReleaseBytes)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return errors.New("it holds no etcd")
		} else if err != nil {
			return err
		}
		if found, _ := path.Match("etcd-*/etcd", path.Clean(header.Name)); found && header.Typeflag == tar.TypeReg {
			return writeFrom(to, files)
		}
	}
}
