package store

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// StatusKey is rewritten every few seconds, and its earlier versions are of no use to anyone.
const StatusKey Key = "pilot/status.json"

const (
	// dropTimeout is short because the next status waits for it.
	dropTimeout = 2 * time.Second
	// deniedFor keeps an agent that may not delete versions from filling the audit log with denied requests.
	deniedFor = time.Hour
)

// lastStatus is the version of the status that this process wrote last.
type lastStatus struct {
	sync.Mutex
	version string
	denied  time.Time
}

// dropEarlierStatus removes the version of the status that a new one has replaced, if this process
// wrote it. What it cannot remove is left to the lifecycle rules.
func (s *s3Store) dropEarlierStatus(ctx context.Context, version string) {
	// Without versioning, or with it suspended, every write has the same version.
	if version == "" || version == "null" {
		return
	}
	s.status.Lock()
	earlier, denied := s.status.version, s.status.denied
	s.status.version = version
	s.status.Unlock()
	if earlier == "" || earlier == version || time.Since(denied) < deniedFor {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	err := s.delete(ctx, []types.ObjectIdentifier{{Key: s.name(StatusKey), VersionId: &earlier}})
	if errors.Is(err, ErrDenied) {
		s.status.Lock()
		defer s.status.Unlock()
		s.status.denied = time.Now()
	}
}
