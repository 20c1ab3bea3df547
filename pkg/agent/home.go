package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// home is the agent's data directory, locked against a second agent:
//
//	pilot.json   the name, the newest record, and what the agent has promised
//	data/DIR/    an etcd data directory for each generation; with --wal-dir, member/wal in it is a link
//	pilot-pki/   this member's certificates
//	pilot-bin/   downloaded etcd versions
//	pilot-saved/ manifests as they were before the agent changed or retired them
//	pilot-tmp/   scratch, emptied at every start
type home struct {
	dir  string
	lock *os.File
	// logsAway says which data directories had their logs on a missing disk, when their contents were last read.
	logsAway error
}

func openHome(ctx context.Context, dir string) (*home, error) {
	dir, _ = filepath.Abs(dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("--data-dir %s is not a directory: mount the volume, or create it for a new member", dir)
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // one that was just killed may not have gone yet
	defer cancel()
	if err := disk.Lock(ctx, f); err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("--data-dir %s: %w: stop that agent, or give this one a directory of its own", dir, err)
	}
	h := &home{dir: dir, lock: f}
	if err := h.finishLogs(); err != nil {
		h.close()
		return nil, err
	}
	_ = os.RemoveAll(h.scratch())
	torn, _ := filepath.Glob(filepath.Join(dir, ".pilot.json.*"))
	for _, path := range torn {
		_ = os.Remove(path)
	}
	return h, nil
}

// finishLogs finishes what a crash has cut short of moving a log, or of deleting one.
func (h *home) finishLogs() error {
	doomed, _ := os.ReadDir(h.scratch())
	for _, entry := range doomed {
		if name, is := strings.CutPrefix(entry.Name(), discarded); is {
			_ = etcd.RemoveLog(etcd.LinkedLog(filepath.Join(h.scratch(), entry.Name())), name)
		}
	}
	dirs, _ := os.ReadDir(h.data("")) // contents reports a failure
	for _, entry := range dirs {
		if err := etcd.FinishLogMove(h.data(cluster.Dir(entry.Name()))); err != nil {
			return err
		}
	}
	return nil
}

// placeLog puts the log of a member that is about to start in walDir, if that is not empty.
func (h *home) placeLog(dir cluster.Dir, walDir string) error {
	if walDir == "" || etcd.LinkedLog(h.data(dir)) == etcd.LogTarget(walDir, h.data(dir)) {
		return nil
	}
	// An empty mount point looks like an empty disk, but for the logs that ought to be on it.
	others, _ := os.ReadDir(h.data(""))
	for _, entry := range others {
		other := h.data(cluster.Dir(entry.Name()))
		if _, err := etcd.HasData(other); errors.Is(err, etcd.ErrLogAway) && etcd.LinkedLog(other) == etcd.LogTarget(walDir, other) {
			return err
		}
	}
	return etcd.MoveLog(h.data(dir), walDir)
}

func (h *home) close()                      { _ = h.lock.Close() }
func (h *home) state() string               { return filepath.Join(h.dir, "pilot.json") }
func (h *home) pki() string                 { return filepath.Join(h.dir, "pilot-pki") }
func (h *home) binaries() string            { return filepath.Join(h.dir, "pilot-bin") }
func (h *home) saved() string               { return filepath.Join(h.dir, "pilot-saved") }
func (h *home) scratch() string             { return filepath.Join(h.dir, "pilot-tmp") }
func (h *home) data(dir cluster.Dir) string { return filepath.Join(h.dir, "data", string(dir)) }

func (h *home) load() (cluster.Local, error) {
	raw, err := os.ReadFile(h.state())
	if errors.Is(err, fs.ErrNotExist) {
		return cluster.Local{Format: cluster.Format}, nil
	} else if err != nil {
		return cluster.Local{}, err
	}
	local, err := control.Decode[cluster.Local](raw)
	if errors.Is(err, control.ErrNewer) {
		return cluster.Local{}, fmt.Errorf("%s: %w", h.state(), err)
	} else if err != nil || local.Record != nil && !local.Record.Sound() {
		return cluster.Local{}, fmt.Errorf("%s is damaged: move it away and start the agent with its --name, and it takes the record from the store", h.state())
	}
	return *local, nil
}

func (h *home) save(local cluster.Local) error {
	raw, _ := json.Marshal(local)
	if err := disk.WriteFile(h.state(), raw); err != nil {
		return fmt.Errorf("cannot save %s: %w", h.state(), disk.Cause(err))
	}
	return nil
}

// contents says what each data directory holds.
func (h *home) contents() (map[cluster.Dir]cluster.Content, error) {
	entries, err := os.ReadDir(h.data(""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	contents := map[cluster.Dir]cluster.Content{}
	h.logsAway = nil
	for _, entry := range entries {
		dir := cluster.Dir(entry.Name())
		switch has, err := etcd.HasData(h.data(dir)); {
		case entry.Type().IsRegular():
		case errors.Is(err, etcd.ErrLogAway):
			contents[dir] = cluster.Unreadable
			h.logsAway = fmt.Errorf("%w: mount that disk; or, if it is lost for good, make %s on another and move %s away, and the member is rebuilt",
				err, filepath.Dir(filepath.Dir(etcd.LinkedLog(h.data(dir)))), h.data(""))
		case err != nil:
			contents[dir] = cluster.Unreadable
		case has:
			contents[dir] = cluster.Data
		default:
			contents[dir] = cluster.Empty
		}
	}
	return contents, nil
}

// discarded begins the name of a data directory that is being deleted.
const discarded = "discarded-"

// discard takes a directory away in one step, so that half of one is never left under its name.
func (h *home) discard(dir cluster.Dir) error {
	doomed := filepath.Join(h.scratch(), discarded+string(dir))
	if err := disk.Rename(h.data(dir), doomed); err != nil {
		return err
	}
	return errors.Join(etcd.RemoveLog(etcd.LinkedLog(doomed), string(dir)), os.RemoveAll(doomed))
}
