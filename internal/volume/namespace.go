package volume

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// inMountNamespace calls work on a thread that sees the files of another mount namespace, as do the programs that it
// starts. Work must stay on its goroutine. The thread ends with it.
func inMountNamespace(namespace string, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // use another thread: the main one never ends, and /proc/self shows its mounts
			defer runtime.UnlockOSThread()
			done <- inMountNamespace(namespace, work)
			return
		}
		if err := enter(namespace); err != nil {
			done <- fmt.Errorf("enter the master's mount namespace through %s: %w; the pod must be privileged, and have hostPID", namespace, err)
			return
		}
		done <- work()
	}()
	return <-done
}

func enter(namespace string) error {
	f, err := os.Open(namespace)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return unix.Setns(int(f.Fd()), unix.CLONE_NEWNS)
}
