package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// WriteMarker stores etcd-manager's marker, which says that a cluster has been created here, unless it is there already.
func WriteMarker(ctx context.Context, s store.Store, now time.Time) error {
	if marker, err := ReadFile(ctx, s, MarkerKey); err != nil || marker.Tag != store.Absent {
		return err
	}
	return s.Put(ctx, MarkerKey, fmt.Appendf(nil, `{"timestamp":%d}`, now.UnixNano()))
}

// ReadInventory finds the marker, the spec's age and etcd-manager's restore commands. A command's ID is its key.
func ReadInventory(ctx context.Context, s store.Store) (found cluster.Inventory, err error) {
	const mostCommands = 10
	objects, err := s.List(ctx, "control/", "", "")
	for _, o := range objects {
		found.Marker = found.Marker || o.Key == MarkerKey
		if o.Key == SpecKey {
			found.SpecWritten = o.Modified
		}
		if o.Key != settingsKey && strings.HasPrefix(strings.ToLower(string(o.Key)), "control/setting") {
			found.MisnamedSettings = string(o.Key)
		}
		if !strings.HasSuffix(string(o.Key), "/_command.json") || len(found.Commands) == mostCommands {
			continue
		}
		f, err := ReadFile(ctx, s, o.Key)
		if err != nil {
			return found, err
		}
		if command, ok := parseCommand(f.Body); ok {
			command.ID = cluster.RequestID(o.Key)
			found.Commands = append(found.Commands, command)
		} else if f.Tag != store.Absent {
			found.InvalidCommand = cluster.RequestID(o.Key)
		}
	}
	slices.SortStableFunc(found.Commands, func(a, b cluster.Request) int { return a.At.Compare(b.At) })
	return found, err
}

func parseCommand(raw []byte) (cluster.Request, bool) {
	type restore struct{ Backup cluster.BackupName }
	var file struct {
		Timestamp number
		Camel     restore `json:"restoreBackup"`
		Snake     restore `json:"restore_backup"`
	}
	err := json.Unmarshal([]byte(text.Decode(raw)), &file)
	name := cmp.Or(file.Camel.Backup, file.Snake.Backup)
	at := time.Unix(0, int64(file.Timestamp)).UTC()
	valid := err == nil && name != "" && len(name) < 200 && !strings.ContainsFunc(string(name), unicode.IsControl)
	return cluster.Request{Format: cluster.Format, Kind: cluster.AskRestore, At: at, Backup: name}, valid
}
