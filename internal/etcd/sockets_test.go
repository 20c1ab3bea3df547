package etcd

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

func TestAPortIsFreedWhileItsProcessStillHoldsIt(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: testenv.Addr(t).AsSlice()})
	testenv.Must(t, err)
	file, err := l.File()
	testenv.Must(t, err)
	holder := exec.CommandContext(t.Context(), "sleep", "60")
	holder.ExtraFiles = []*os.File{file}
	testenv.Must(t, holder.Start())
	t.Cleanup(func() { _ = holder.Wait() })
	_, _ = l.Close(), file.Close()

	held := socketsOf(holder.Process.Pid)
	if len(held) == 0 {
		t.Skip("this kernel or sandbox does not allow pidfd_getfd")
	}
	held.hangUp()
	again, err := net.Listen("tcp", l.Addr().String())
	testenv.Must(t, err)
	_ = again.Close()
}
