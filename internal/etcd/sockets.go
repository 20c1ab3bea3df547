package etcd

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// sockets are copies of a process's network sockets. The kernel closes a killed process's own only
// after it has freed its memory, and until then its port is taken and its clients hang.
type sockets []int

// socketsOf returns none where the kernel does not allow it, as before Linux 5.6.
func socketsOf(pid int) (found sockets) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(process)
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, entry := range entries {
		theirs, _ := strconv.Atoi(entry.Name())
		if theirs <= unix.Stderr { // these may be the agent's too
			continue
		}
		fd, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			continue
		}
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_INET || domain == unix.AF_INET6 {
			found = append(found, fd)
		} else {
			_ = unix.Close(fd)
		}
	}
	return found
}

func (s sockets) hangUp() {
	for _, fd := range s {
		_, _ = unix.Shutdown(fd, unix.SHUT_RDWR), unix.Close(fd)
	}
}
