package main

import (
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
)

func TestARollThatTheOperatorStoppedIsNotShownAsAborted(t *testing.T) {
	for reason, want := range map[string]string{
		"the cluster was paused":                                 "paused",
		"it is held after the first member, as the settings ask": "held",
		"its leader was replaced":                                "aborted",
	} {
		outcome := cluster.Outcome{Kind: cluster.Upgrade, Result: cluster.Aborted, Reason: reason}
		var history, status strings.Builder
		printHistory(&history, []operator.Entry{{Outcome: outcome}})
		printStatus(&status, cluster.Status{LastOperation: &outcome}, "")
		if !strings.Contains(history.String(), "upgrade  "+want+" ") || !strings.Contains(status.String(), "upgrade, "+want+" ") {
			t.Errorf("want %s in:\n%s%s", want, &history, &status)
		}
	}
}
