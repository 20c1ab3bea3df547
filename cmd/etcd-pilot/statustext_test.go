package main

import (
	"fmt"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

func TestStatusListsRemovedMastersApartFromSpares(t *testing.T) {
	facts := factRows(cluster.Status{Generation: 1, Spares: []cluster.Name{"d"}, Removed: []cluster.Name{"c"}})
	if got := fmt.Sprint(facts[1:]); got != `[[spares: d] [removed: c; "etcd-pilot member rebuild NAME" takes one back]]` {
		t.Error(got)
	}
}
