package undo

import (
	"context"
	"encoding/json"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// Report says what an undelete would do. It holds keys, but never their values. Each list is in order of key.
type Report struct {
	// Holds describes the data that the keys come from.
	Holds string `json:"holds"`
	// PutBack lists the keys that are gone. Keys with another value now are in Overwrite if they get their old value
	// back, and in Changed if they are left as they are.
	PutBack   []Object `json:"putBack"`
	Overwrite []Object `json:"overwrite"`
	Changed   []Object `json:"changed"`
	Unchanged int      `json:"unchanged"`
	// Warnings say what it cannot fix, and what it leaves out.
	Warnings []string `json:"warnings"`
	// Terminating are the namespaces that Kubernetes is deleting now. Nothing is put back until it has finished.
	Terminating []string `json:"terminating,omitempty"`
}

// Summary counts the objects in a list.
func Summary(objects []Object) string {
	var t Tally
	for _, o := range objects {
		t.Add(ParseKey(o.Key))
	}
	return t.String()
}

const (
	answerKey      store.Key = "pilot/undelete-plan.json"
	maxAnswerBytes           = 256 << 20
)

// Answer is the leader's answer to one request for a plan.
type Answer struct {
	Format int               `json:"format"`
	For    cluster.RequestID `json:"for"`
	// Problem says why there is no report.
	Problem string `json:"problem,omitempty"`
	Report  Report `json:"report"`
}

// WriteAnswer stores an answer in place of the previous one.
func WriteAnswer(ctx context.Context, s store.Store, a Answer) error {
	a.Format = cluster.Format
	raw, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return s.Put(ctx, answerKey, raw)
}

// ReadAnswer returns the answer that was stored last.
func ReadAnswer(ctx context.Context, s store.Store) (*Answer, error) {
	raw, _, err := s.Get(ctx, answerKey, maxAnswerBytes)
	if err != nil {
		return nil, err
	}
	return control.Decode[Answer](raw)
}
