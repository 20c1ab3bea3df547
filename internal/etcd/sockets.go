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

// socketsOf returns no sockets where the kernel does not allow copying them, as before Linux 5.6.
func socketsOf(pid int) (found sockets) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(process)
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, entry := range entries {
		theirs, _ := strconv.Atoi(entry.Name())
		if theirs <= unix.Stderr { // the standard streams may be shared with the agent
			continue
		}
		fd, err := unix.PidfdGetfd(process, theirs, 0)
		if err != nil {
			continue
		}
		domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
		if domain == unix.AF_INET || domain == unix.AF_INET6 {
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

// on returns the sockets whose local port is one of ports, and closes the copies of the others.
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

// cutOff shuts the connections down, and makes the listeners drop every new one. It does not shut a listener down,
// because etcd would then exit abruptly.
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
