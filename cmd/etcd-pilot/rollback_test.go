package main

import (
	"os"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestARollbackOfTwoClustersNotesWhoAskedInBoth(t *testing.T) {
	record, err := os.ReadFile("../../internal/store/control/testdata/record-1.json")
	testenv.Must(t, err)
	stores := []store.Store{storeOfThree(t), storeOfThree(t)}
	for _, s := range stores {
		testenv.Must(t, s.Put(t.Context(), "pilot/record.json", record))
	}
	status, _, stderr := call(t, "rollback", "--store", stores[0].URL(), "--with", stores[1].URL(),
		"--past-upgrades", "--asked-by", "alice", "--yes", "--no-wait")
	if status != 0 {
		t.Fatal(stderr)
	}
	for i, s := range stores {
		commands, _, err := control.ReadCommands(t.Context(), s)
		testenv.Must(t, err)
		if len(commands) != 1 || commands[0].By != "alice" {
			t.Errorf("store %d has the commands %+v, want one by alice", i, commands)
		}
	}
}
