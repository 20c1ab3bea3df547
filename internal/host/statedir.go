package host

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

// stateDir is the agent's data directory:
//
//	pilot.json   the name, the newest record, and what the agent has promised
//	data/DIR/    an etcd data directory for each generation; with --wal-dir, member/wal in it is a link
//	pilot-pki/   this member's certificates
//	pilot-bin/   downloaded etcd versions
//	pilot-saved/ manifests as they were before the agent changed or retired them
//	plain-etcd/  a copy of the member's etcd, once the cluster has been ejected
//	pilot-tmp/   scratch, emptied at every start
type stateDir struct{ dir string }

// lockDataDir keeps a second agent out, until the file that it returns is closed.
func lockDataDir(ctx context.Context, dir string) (*os.File, error) {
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
	return f, nil
}

func openStateDir(dir string) (*stateDir, error) {
	dir, _ = filepath.Abs(dir)
	d := &stateDir{dir: dir}
	if err := d.finishLogs(); err != nil {
		return nil, err
	}
	_ = os.RemoveAll(d.scratch())
	torn, _ := filepath.Glob(filepath.Join(dir, ".pilot.json.*"))
	for _, path := range torn {
		_ = os.Remove(path)
	}
	return d, nil
}

// finishLogs finishes what a crash has cut short of moving a log, or of deleting one.
func (d *stateDir) finishLogs() error {
	doomed, _ := os.ReadDir(d.scratch())
	for _, entry := range doomed {
		if name, is := strings.CutPrefix(entry.Name(), discarded); is {
			_ = etcd.RemoveLog(etcd.LinkedLog(filepath.Join(d.scratch(), entry.Name())), name)
		}
	}
	dirs, _ := os.ReadDir(d.data("")) // an inspection reports a failure
	for _, entry := range dirs {
		if err := etcd.FinishLogMove(d.data(cluster.Dir(entry.Name()))); err != nil {
			return err
		}
	}
	return nil
}

// placeLog puts the log of a member that is about to start in walDir, if that is not empty.
func (d *stateDir) placeLog(dir cluster.Dir, walDir string) error {
	if walDir == "" || etcd.LinkedLog(d.data(dir)) == etcd.LogTarget(walDir, d.data(dir)) {
		return nil
	}
	// An empty mount point looks like an empty disk, but for the logs that ought to be on it.
	others, _ := os.ReadDir(d.data(""))
	for _, entry := range others {
		other := d.data(cluster.Dir(entry.Name()))
		if _, err := etcd.HasData(other); errors.Is(err, etcd.ErrLogAway) && etcd.LinkedLog(other) == etcd.LogTarget(walDir, other) {
			return err
		}
	}
	return etcd.MoveLog(d.data(dir), walDir)
}

func (d *stateDir) state() string               { return filepath.Join(d.dir, "pilot.json") }
func (d *stateDir) pki() string                 { return filepath.Join(d.dir, "pilot-pki") }
func (d *stateDir) binaries() string            { return filepath.Join(d.dir, "pilot-bin") }
func (d *stateDir) saved() string               { return filepath.Join(d.dir, "pilot-saved") }
func (d *stateDir) plain() string               { return filepath.Join(d.dir, "plain-etcd") }
func (d *stateDir) scratch() string             { return filepath.Join(d.dir, "pilot-tmp") }
func (d *stateDir) data(dir cluster.Dir) string { return filepath.Join(d.dir, "data", string(dir)) }

func (d *stateDir) load() (cluster.Local, error) {
	raw, err := os.ReadFile(d.state())
	if errors.Is(err, fs.ErrNotExist) {
		return cluster.Local{Format: cluster.Format}, nil
	} else if err != nil {
		return cluster.Local{}, err
	}
	local, err := control.Decode[cluster.Local](raw)
	if errors.Is(err, control.ErrNewer) {
		return cluster.Local{}, fmt.Errorf("%s: %w", d.state(), err)
	} else if err != nil || local.Record != nil && !local.Record.Sound() {
		return cluster.Local{}, fmt.Errorf("%s is damaged: move it away and start the agent with its --name, "+
			"and it takes the record from the store", d.state())
	}
	return *local, nil
}

func (d *stateDir) save(local cluster.Local) error {
	raw, _ := json.Marshal(local)
	if err := disk.WriteFile(d.state(), raw); err != nil {
		return fmt.Errorf("cannot save %s: %w", d.state(), disk.Cause(err))
	}
	return nil
}

// content says what a data directory holds. The error is only for a write-ahead log on a disk that is missing.
func (d *stateDir) content(dir cluster.Dir) (cluster.Content, error) {
	path := d.data(dir)
	if info, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() {
		return cluster.Absent, nil
	}
	switch has, err := etcd.HasData(path); {
	case errors.Is(err, etcd.ErrLogAway):
		return cluster.Unreadable, fmt.Errorf("%w: mount that disk; or, if it is lost for good, make %s on another and move %s away, "+
			"and the member is rebuilt", err, filepath.Dir(filepath.Dir(etcd.LinkedLog(path))), d.data(""))
	case err != nil:
		return cluster.Unreadable, nil //nolint:nilerr // unreadable is an answer
	case has:
		return cluster.Data, nil
	}
	return cluster.Empty, nil
}

// discarded begins the name of a data directory that is being deleted.
const discarded = "discarded-"

// discard takes a directory away in one step, so that half of one is never left under its name.
func (d *stateDir) discard(dir cluster.Dir) error {
	doomed := filepath.Join(d.scratch(), discarded+string(dir))
	if err := disk.Rename(d.data(dir), doomed); err != nil {
		return err
	}
	return errors.Join(etcd.RemoveLog(etcd.LinkedLog(doomed), string(dir)), os.RemoveAll(doomed))
}
