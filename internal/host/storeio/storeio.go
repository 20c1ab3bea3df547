// Package storeio carries out the node's effects on the store. The real host and the simulated one both use it.
package storeio

import (
	"context"
	"errors"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
)

// Store is a store, with a way to find the newest backup in it, or nil if it has none.
type Store struct {
	store.Store
	Newest func(context.Context) (*cluster.Backup, error)
}

// Do carries out an effect, and returns the event that it ends in.
func (s Store) Do(ctx context.Context, effect node.StoreEffect) node.Event {
	switch e := effect.(type) {
	case node.ReadRecord:
		return s.readRecord(ctx, e)
	case node.SwapRecord:
		return s.swapRecord(ctx, e)
	case node.ReadStatusTag:
		_, tag, err := s.Get(ctx, control.StatusKey, 0)
		answered := err == nil || errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrNotFound)
		return node.StatusTagRead{Answered: answered, Tag: node.Tag(tag)}
	case node.WriteStatus:
		return node.StatusWritten{Problem: Problem(control.WriteStatus(ctx, s, e.Published))}
	case node.Register:
		agents, err := control.Register(ctx, s, e.Node)
		if err != nil {
			return node.Registered{}
		}
		return node.Registered{Agents: agents}
	case node.ReadDesired:
		return s.readDesired(ctx, e)
	case node.ReadRequest:
		return s.readRequest(ctx, e)
	case node.ReadInventory:
		return s.readInventory(ctx, e)
	}
	panic("a test holds that every effect has its case")
}

// Problem returns an error's text, or "" for nil. Events carry errors in that form.
func Problem(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (s Store) readRecord(ctx context.Context, e node.ReadRecord) node.RecordRead {
	r, tag, err := control.ReadRecordUnless(ctx, s, store.Tag(e.Known))
	read := node.RecordRead{Record: r, Tag: node.Tag(tag), Newer: errors.Is(err, control.ErrNewer)}
	if err != nil && !read.Newer && !errors.Is(err, control.ErrGarbled) {
		return node.RecordRead{Problem: err.Error()}
	}
	read.Changed = tag == store.Absent || read.Tag != e.Known
	if e.Test && !read.Newer {
		err := store.Probe(ctx, s, e.Name)
		read.Tested, read.Unconditional, read.Problem = err == nil, errors.Is(err, store.ErrUnconditional), Problem(err)
	}
	return read
}

func (s Store) swapRecord(ctx context.Context, e node.SwapRecord) node.RecordSwapped {
	r := *e.Record // which gets its write ID here
	switch tag, err := control.SwapRecord(ctx, s, &r, store.Tag(e.Old)); {
	case errors.Is(err, store.ErrConflict):
		return node.RecordSwapped{}
	case err != nil:
		return node.RecordSwapped{Problem: err.Error()}
	default:
		return node.RecordSwapped{Record: &r, Tag: node.Tag(tag)}
	}
}

func (s Store) readDesired(ctx context.Context, e node.ReadDesired) node.DesiredRead {
	key, err := control.ReadFile(ctx, s, control.VersionKey)
	if err != nil || !e.All && node.Tag(key.Tag) == e.KeyTag {
		return node.DesiredRead{Problem: Problem(err)}
	}
	files := control.Files{Version: key}
	if err := files.ReadRest(ctx, s); err != nil {
		return node.DesiredRead{Problem: err.Error()}
	}
	if files.Edition() == e.Edition {
		return node.DesiredRead{All: true}
	}
	return node.DesiredRead{All: true, Files: parse(files)}
}

func parse(files control.Files) *node.ControlFiles {
	return &node.ControlFiles{Desired: files.Desired(), KeyTag: node.Tag(files.Version.Tag)}
}

func (s Store) readRequest(ctx context.Context, e node.ReadRequest) node.RequestRead {
	request, _, err := control.ReadRequest(ctx, s)
	if err != nil || request.ID == e.Known {
		return node.RequestRead{Failed: err != nil}
	}
	files, err := control.ReadFiles(ctx, s)
	if err != nil {
		return node.RequestRead{Failed: true}
	}
	return node.RequestRead{Request: request, Files: parse(files)}
}

func (s Store) readInventory(ctx context.Context, e node.ReadInventory) node.InventoryRead {
	found, err := control.ReadInventory(ctx, s)
	if err == nil && e.FindNewest {
		found.Newest, err = s.Newest(ctx)
	}
	return node.InventoryRead{Inventory: found, FoundNewest: e.FindNewest, Problem: Problem(err)}
}
