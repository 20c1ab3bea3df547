package control

import (
	"context"
	"errors"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
)

// askedKey says who ran which command. Only commands read and write it. The name cannot travel in a request, because
// set-version and set-members send none, and because leaders of earlier releases drop or refuse a field that is new.
const askedKey store.Key = "pilot/asked.json"

// Command is a command that changed something. By is the name that its user gave, which nothing verifies.
type Command struct {
	At   time.Time `json:"at"`
	By   string    `json:"by"`
	Name string    `json:"name"`
	// One of these is set: the request that it sent, or what it wrote into a control file.
	Request cluster.RequestID `json:"request,omitempty"`
	Version cluster.Version   `json:"version,omitzero"`
	Members int               `json:"members,omitempty"`
}

type askedFile struct {
	Format   int       `json:"format"`
	Commands []Command `json:"commands"`
}

// ReadCommands returns the latest commands, oldest first. A file that is damaged counts as empty.
func ReadCommands(ctx context.Context, s store.Store) ([]Command, store.Tag, error) {
	file, tag, err := read(ctx, s, askedKey, store.Absent, Decode[askedFile])
	switch {
	case errors.Is(err, ErrGarbled):
		return nil, tag, nil
	case file == nil:
		return nil, tag, err
	}
	return file.Commands, tag, nil
}

// AddCommand appends a command, and keeps only the latest 100.
func AddCommand(ctx context.Context, s store.Store, c Command) error {
	const most = 100
	for {
		commands, tag, err := ReadCommands(ctx, s)
		if err != nil {
			return err
		}
		commands = append(commands[max(0, len(commands)+1-most):], c)
		if _, err = s.Swap(ctx, askedKey, encode(askedFile{cluster.Format, commands}), tag); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
