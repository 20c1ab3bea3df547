package testenv

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// OwnMounts runs the top-level test t again, as root in new user and mount namespaces, so that nothing else sees what
// it mounts. It returns true in that second run. In the first run it reports the second's result and returns false,
// and the test must then return.
func OwnMounts(t *testing.T) bool {
	t.Helper()
	return again(t, 0)
}

// OwnNetwork is [OwnMounts] with a network namespace too, which has only loopback, and so no route out.
// The second run is also given flags.
func OwnNetwork(t *testing.T, flags ...string) bool {
	t.Helper()
	ip := Program(t, "ip")
	if !again(t, syscall.CLONE_NEWNET, flags...) {
		return false
	}
	Must(t, exec.Command(ip, "link", "set", "lo", "up").Run())
	return true
}

func again(t *testing.T, namespaces uintptr, flags ...string) bool {
	t.Helper()
	const marker = "PILOT_TEST_OWN_MOUNTS"
	if os.Getenv(marker) == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], append(flags, "-test.v", "-test.run=^"+t.Name()+"$")...)
	cmd.Env = append(os.Environ(), marker+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | namespaces, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	switch {
	case cmd.Process == nil && os.Getenv("CI") == "":
		t.Skipf("needs user and mount namespaces: %v", err)
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()):
		t.Fatalf("in its own namespaces: %v\n%s", err, out)
	case testing.Verbose():
		t.Logf("in its own namespaces:\n%s", out)
	}
	return false
}

// Mount mounts until the end of a test that [OwnMounts] runs. Without [syscall.MS_BIND], it is a new tmpfs.
func Mount(t *testing.T, source, target string, flags uintptr) {
	t.Helper()
	Must(t, syscall.Mount(source, target, "tmpfs", flags, ""))
	t.Cleanup(func() { _ = syscall.Unmount(target, syscall.MNT_DETACH) })
}
