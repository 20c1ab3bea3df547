package testenv

import (
	"testing"
	"time"
)

// Must fails t if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually fails t with check's last error, unless check passes within limit.
func Eventually(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	Poll(t, limit, 50*time.Millisecond, check)
}

// Poll is Eventually with a chosen interval between checks.
func Poll(t testing.TB, limit, interval time.Duration, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(interval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", limit, err)
		}
	}
}
