package forward

import (
	"io"
	"net"
	"syscall"
	"unsafe"
)

// socket reads and writes a connection without telling Go's scheduler of each system call. Those never block, and
// telling it wakes its monitoring thread, which costs more than passing a request on does.
type socket struct {
	net.Conn
	raw syscall.RawConn
}

func newSocket(conn net.Conn) socket {
	raw, _ := conn.(*net.TCPConn).SyscallConn() // it fails only for a nil connection
	return socket{conn, raw}
}

func (s socket) Read(p []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := s.raw.Read(func(fd uintptr) bool {
		n, _, errno = syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}

// Write uses a raw system call only for small writes. A large one goes through the scheduler, so that other goroutines get
// their turn.
func (s socket) Write(p []byte) (int, error) {
	written := 0
	if len(p) < bufferBytes/2 {
		_ = s.raw.Control(func(fd uintptr) {
			n, _, errno := syscall.RawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
			if errno == 0 {
				written = int(n)
			}
		})
	}
	if written == len(p) {
		return written, nil
	}
	n, err := s.Conn.Write(p[written:])
	return written + n, err
}
