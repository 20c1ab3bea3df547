package disk_test

import (
	"errors"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// withoutFaccessat2 has the kernel tell this goroutine what Linux before 5.8 does: that there is no such call.
func withoutFaccessat2(t *testing.T) {
	runtime.LockOSThread() // the filter ends with the thread, and the thread with the goroutine
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FACCESSAT2, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		t.Fatal(errno)
	}
}

func TestAReadOnlyMountIsNotWritableOnAnOldKernel(t *testing.T) {
	if !testenv.OwnMounts(t) {
		return
	}
	writable, readOnly := t.TempDir(), t.TempDir()
	testenv.Mount(t, "tmpfs", writable, 0)
	testenv.Mount(t, writable, readOnly, unix.MS_BIND) // as systemd and container runtimes make one
	testenv.Must(t, unix.Mount("", readOnly, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	withoutFaccessat2(t)

	if err := unix.Faccessat(unix.AT_FDCWD, readOnly, unix.W_OK, unix.AT_EACCESS); err != nil {
		t.Fatalf("this is not like an old kernel, which would say yes: %v", err)
	}
	if err := disk.Writable(readOnly); !errors.Is(err, unix.EROFS) {
		t.Errorf("the read-only mount: %v", err)
	}
	if err := disk.Writable(writable); err != nil {
		t.Errorf("the writable mount: %v", err)
	}
}
