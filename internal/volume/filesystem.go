package volume

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// fileSystem is a type of file system, as mount(2) names it.
type fileSystem string

const (
	ext3 fileSystem = "ext3"
	ext4 fileSystem = "ext4"
	xfs  fileSystem = "xfs"
)

// tool runs one of the master's programs, and returns its output and its exit status. It cannot be cancelled, because
// a file system that is half made or half repaired needs a person.
func tool(name string, args ...string) (output string, status int, err error) {
	const path = "/usr/sbin:/sbin:/usr/bin:/bin"
	for _, dir := range filepath.SplitList(path) {
		program, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"PATH=" + path, "LC_ALL=C"}
		out, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%s %s: %w: %.500s", name, strings.Join(args, " "), err, strings.Join(strings.Fields(string(out)), " "))
		}
		return string(out), cmd.ProcessState.ExitCode(), err
	}
	return "", -1, fmt.Errorf("the master has no %s: install it", name)
}

// probe returns the file system on a device, or "" if blkid finds no signature of any kind.
func probe(device string) (fileSystem, error) {
	const foundNothing = 2
	out, status, err := tool("blkid", "--probe", "--output", "export", device)
	if status == foundNothing {
		return "", nil
	} else if err != nil {
		return "", err
	}
	found := map[string]string{}
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[key] = value
	}
	switch kind := fileSystem(found["TYPE"]); {
	case found["PTTYPE"] != "":
		return "", fmt.Errorf("%s has a partition table, so it is left alone: check the volume's tags", device)
	case kind != ext3 && kind != ext4 && kind != xfs:
		return "", fmt.Errorf("%s holds %q, which is neither ext4 nor xfs, so it is left alone: check the volume's tags", device, kind)
	default:
		return kind, nil
	}
}

// makeMountable formats a blank device, and checks any other.
func makeMountable(device string, log *slog.Logger) (fileSystem, error) {
	kind, err := probe(device)
	switch {
	case err != nil:
		return "", err
	case kind == "":
		return ext4, format(device, log)
	case kind == xfs || inUse(device): // xfs replays its log when it is mounted
		return kind, nil
	}
	const repaired = 1
	_, status, err := tool("e2fsck", "-p", device)
	if status == repaired {
		log.Warn("e2fsck has repaired the file system on " + device)
	} else if err != nil {
		return "", fmt.Errorf(`%w; take a snapshot of the volume, and run "e2fsck %s"`, err, device)
	}
	return kind, nil
}

func format(device string, log *slog.Logger) error {
	if err := checkBlank(device); errors.Is(err, errHoldsData) {
		return fmt.Errorf(`%s has no file system, and is not formatted because %w: repair it with "e2fsck %[1]s" or, `+
			`if nothing on it is needed, run "mkfs.ext4 %[1]s"`, device, err)
	} else if err != nil {
		return err
	}
	log.Info("making ext4 on " + device + ", which is blank")
	_, _, err := tool("mkfs.ext4", "-q", "-m", "0", device)
	return err
}

// inUse reports whether a device is mounted, in any namespace.
func inUse(device string) bool {
	f, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
	if err == nil {
		_ = f.Close()
	}
	return errors.Is(err, syscall.EBUSY)
}

// grow makes a mounted file system fill its device.
func grow(kind fileSystem, device, dir string) (err error) {
	if kind == xfs {
		_, _, err = tool("xfs_growfs", "-d", dir)
	} else {
		_, _, err = tool("resize2fs", device)
	}
	return err
}
