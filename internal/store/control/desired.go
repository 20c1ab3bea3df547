// Package control reads and writes the small files in the store through which operators and
// agents talk: the desired state, requests, the record and the status.
package control

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// The keys. Outside scripts depend on them.
const (
	VersionKey  store.Key = "control/etcd-version"
	SpecKey     store.Key = "control/etcd-cluster-spec"
	settingsKey store.Key = "control/settings.yaml"
	MarkerKey   store.Key = "control/etcd-cluster-created"
	recordKey   store.Key = "pilot/record.json"
	StatusKey   store.Key = store.StatusKey
	requestKey  store.Key = "pilot/request.json"
)

const (
	// maxFileBytes bounds what people type: the version key, the spec, the settings, a command.
	maxFileBytes = 256 << 10
	// maxOwnBytes bounds the record and the status.
	maxOwnBytes = 4 << 20
)

// File is one control file as read. The zero File is absent.
type File struct {
	Body     []byte
	Tag      store.Tag
	TooLarge bool
}

// ReadFile reads a control file. An absent or oversized file is no error: an error means that the content is unknown.
func ReadFile(ctx context.Context, s store.Store, key store.Key) (File, error) {
	body, tag, err := s.Get(ctx, key, maxFileBytes)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return File{}, nil
	case errors.Is(err, store.ErrTooLarge):
		return File{Tag: tag, TooLarge: true}, nil
	}
	return File{Body: body, Tag: tag}, err
}

// Files are the three files that make up the desired state.
type Files struct{ Version, Spec, Settings File }

// ReadFiles reads the version key first, so that a spec or settings written before it are seen together with it.
func ReadFiles(ctx context.Context, s store.Store) (f Files, err error) {
	f.Version, err = ReadFile(ctx, s, VersionKey)
	if err == nil {
		err = f.ReadRest(ctx, s)
	}
	return f, err
}

// ReadRest reads the spec and the settings again.
func (f *Files) ReadRest(ctx context.Context, s store.Store) error {
	var both sync.WaitGroup
	var specErr, settingsErr error
	both.Go(func() { f.Spec, specErr = ReadFile(ctx, s, SpecKey) })
	f.Settings, settingsErr = ReadFile(ctx, s, settingsKey)
	both.Wait()
	return cmp.Or(specErr, settingsErr)
}

// Edition returns a value that changes when any of the files does.
func (f Files) Edition() string {
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, f.Version.Tag, "|", f.Spec.Tag, "|", f.Settings.Tag)))
}

func parse[T any](key store.Key, f File, parser func([]byte) (T, error)) (value T, problem string) {
	switch parsed, err := parser(f.Body); {
	case f.TooLarge:
		return value, fmt.Sprintf("%s is over the limit of %s: check that it is the right file", key, cluster.Size(maxFileBytes))
	case f.Tag == store.Absent:
		return value, ""
	case err != nil:
		return value, fmt.Sprintf("%s: %v", key, err)
	default:
		return parsed, ""
	}
}

// Desired parses the files. What is wrong with one is reported in the result.
func (f Files) Desired() cluster.Desired {
	d := cluster.Desired{Read: true, Edition: f.Edition()}
	d.Key, d.KeyProblem = parse(VersionKey, f.Version, parseVersionKey)
	d.Spec, d.SpecProblem = parse(SpecKey, f.Spec, ParseSpec)
	d.SpecWarning = specWarning(f.Spec.Body)
	d.Settings, d.SettingsProblem = parse(settingsKey, f.Settings, func(raw []byte) (*cluster.Settings, error) {
		s, err := parseSettings(raw)
		return &s, err
	})
	return d
}

func versionBody(v cluster.Version) []byte { return []byte(v.String() + "\n") }

// WriteVersion sets the version key.
func WriteVersion(ctx context.Context, s store.Store, v cluster.Version) error {
	return s.Put(ctx, VersionKey, versionBody(v))
}

// CorrectVersion sets the version key, unless an operator has changed it since it was read.
func CorrectVersion(ctx context.Context, s store.Store, v cluster.Version, read File) error {
	if _, err := s.Swap(ctx, VersionKey, versionBody(v), read.Tag); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}
