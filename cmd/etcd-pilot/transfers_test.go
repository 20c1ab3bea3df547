package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestALongDownloadShowsItsProgress(t *testing.T) {
	s, err := store.Open(t.Context(), "file://"+t.TempDir())
	testenv.Must(t, err)
	testenv.Must(t, s.Put(t.Context(), "object", make([]byte, 2048)))
	for terminal, want := range map[bool]string{false: "read 4 KiB from the store so far\n", true: "s read 4 KiB from the store\r\x1b[K"} {
		var stdout, stderr strings.Builder
		cmd := &cobra.Command{}
		cmd.SetOut(&stdout)
		cmd.SetErr(&stderr)
		r := showTransfers(cmd, s)
		r.terminal = terminal
		for _, due := range []time.Duration{time.Hour, -time.Hour} {
			r.next = time.Now().Add(time.Hour)
			body, err := r.Download(t.Context(), "object")
			testenv.Must(t, err)
			r.next = time.Now().Add(due)
			_, err = io.ReadFull(body, make([]byte, 2048))
			testenv.Must(t, err)
			testenv.Must(t, body.Close())
		}
		say(cmd, "the result")
		if got := stderr.String(); !strings.HasSuffix(got, want) || strings.Count(got, "read") != 1 || stdout.String() != "the result\n" {
			t.Errorf("on a terminal %t: got %q and %q", terminal, got, &stdout)
		}
	}
}

func TestLongWorkIsNamedWhileNoBytesMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		cmd := &cobra.Command{}
		cmd.SetErr(&stderr)
		done := showTransfers(cmd, nil).showWork("replaying")
		time.Sleep(25 * time.Second)
		done()
		time.Sleep(time.Minute)
		if got, want := stderr.String(), " 10s replaying\n 20s replaying\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
