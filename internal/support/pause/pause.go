// Package pause sleeps in a way that can be cancelled.
package pause

import (
	"context"
	"time"
)

// For waits, and reports whether ctx is still alive afterwards.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
