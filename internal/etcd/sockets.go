package etcd

import (
	"fmt"
	"os"
	"slices"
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

// on keeps the sockets that have one of the ports as their own, and lets go of the others.
func (s sockets) on(ports []int) (kept sockets) {
	for _, fd := range s {
		var port int
		switch local, _ := unix.Getsockname(fd); address := local.(type) {
		case *unix.SockaddrInet4:
			port = address.Port
		case *unix.SockaddrInet6:
			port = address.Port
		}
		if slices.Contains(ports, port) {
			kept = append(kept, fd)
		} else {
			_ = unix.Close(fd)
		}
	}
	return kept
}

// cutOff hangs up on the connections, and has the listeners drop every new one. Closing a listener would make etcd exit in disorder.
func (s sockets) cutOff() {
	dropAll := &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	for _, fd := range s {
		if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening != 0 {
			_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, dropAll)
			_ = unix.Close(fd)
		} else {
			sockets{fd}.hangUp()
		}
	}
}
