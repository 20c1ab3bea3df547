package volume

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/support/pause"
)

// deviceAppearsWithin is far longer than an attachment takes.
const deviceAppearsWithin = 2 * time.Minute

// Root is where a container sees the master's files. It is empty outside a container.
type Root string

// Path returns where this process finds a path of the master.
func (r Root) Path(onMaster string) string { return filepath.Join("/", string(r), onMaster) }

// onMaster calls work with the master's own view of its files.
func (r Root) onMaster(work func() error) error {
	if r == "" {
		return work()
	}
	return inMountNamespace(r.Path("/proc/1/ns/mnt"), work)
}

// deviceOf returns the device that holds a path, or zero if the path does not exist.
func deviceOf(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Dev
}

// mountedAt returns the device that is mounted at dir, or zero.
func mountedAt(dir string) uint64 {
	if device := deviceOf(dir); device != deviceOf(dir+"/..") {
		return device
	}
	return 0
}

// CheckMounted refuses a directory of the master that is not the top of a file system, or is on the root disk.
func (r Root) CheckMounted(dir string) error {
	if device := mountedAt(r.Path(dir)); device == 0 || device == deviceOf(r.Path("/")) {
		return fmt.Errorf("no volume is mounted at %s, and the member must not run on the root disk", dir)
	}
	return nil
}

// Mount puts an attached volume at a directory of the master: it formats it if it is blank and checks it otherwise,
// mounts it, and grows its file system to the device. It can be repeated.
func (v Volume) Mount(ctx context.Context, root Root, dir string, log *slog.Logger) error {
	if err := v.mount(ctx, root, dir, log); err != nil {
		return fmt.Errorf("mount %s at %s: %w", v.ID, dir, err)
	}
	return root.CheckMounted(dir)
}

func (v Volume) mount(ctx context.Context, root Root, dir string, log *slog.Logger) error {
	// A file system such as btrfs or ZFS does not show its device. Only the master's owner can have put one here.
	if there := mountedAt(root.Path(dir)); there != 0 && unix.Major(there) == 0 {
		log.Info("using the file system that is already mounted at " + dir)
		return nil
	}
	var device blockDevice
	var kind fileSystem
	err := root.onMaster(func() (err error) {
		if device, err = v.awaitDevice(ctx); err == nil {
			kind, err = device.mountOnMaster(dir, log)
		}
		return err
	})
	if err != nil {
		return err
	}
	// A container does not see what the master mounts after it has started, so it needs a mount of its own.
	if isMounted, err := device.isMountedAt(root.Path(dir)); isMounted || err != nil {
		return err
	}
	return unix.Mount(root.Path(device.path), root.Path(dir), string(kind), 0, "")
}

type blockDevice struct {
	path   string
	number uint64
}

// awaitDevice prefers the name that holds the volume's ID. An instance with NVMe ignores the name that was asked for.
func (v Volume) awaitDevice(ctx context.Context) (blockDevice, error) {
	ctx, cancel := context.WithTimeout(ctx, deviceAppearsWithin)
	defer cancel()
	byID := "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + strings.Replace(string(v.ID), "-", "", 1)
	for {
		for _, name := range []string{byID, v.device, strings.Replace(v.device, "/dev/sd", "/dev/xvd", 1)} {
			var stat unix.Stat_t
			path, err := filepath.EvalSymlinks(name)
			if err == nil && unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
				return blockDevice{path, stat.Rdev}, nil
			}
		}
		if !pause.For(ctx, 250*time.Millisecond) {
			return blockDevice{}, fmt.Errorf("neither %s nor %s has appeared: check the attachment in EC2", byID, v.device)
		}
	}
}

func (d blockDevice) isMountedAt(dir string) (bool, error) {
	there := mountedAt(dir)
	if there != 0 && there != d.number {
		return false, fmt.Errorf("another device than %s is mounted there: unmount that", d.path)
	}
	return there != 0, nil
}

func (d blockDevice) mountOnMaster(dir string, log *slog.Logger) (kind fileSystem, err error) {
	if d.number == deviceOf("/") {
		return "", fmt.Errorf("%s is the root disk: check the volume's tags", d.path)
	}
	isMounted, err := d.isMountedAt(dir)
	if err != nil {
		return "", err
	}
	if isMounted {
		kind, err = probe(d.path)
	} else {
		kind, err = d.mountAfresh(dir, log)
	}
	if err != nil {
		return "", err
	}
	if err := grow(kind, d.path, dir); err != nil { // etcd can run without the room
		log.Warn("the file system was not grown to the size of its volume: " + err.Error())
	}
	return kind, nil
}

func (d blockDevice) mountAfresh(dir string, log *slog.Logger) (fileSystem, error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return "", fmt.Errorf("the directory holds %s, which the volume would hide: move that away", entries[0].Name())
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	kind, err := makeMountable(d.path, log)
	if err != nil {
		return "", err
	}
	log.Info(fmt.Sprintf("mounting %s at %s", d.path, dir))
	return kind, unix.Mount(d.path, dir, string(kind), 0, "")
}
