// Package testenv provides the environment for tests, the demo and the benchmark: external programs from the
// Makefile's cache, unique loopback addresses, and local AWS servers.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Root returns the checkout that holds the working directory.
func Root() string {
	dir, _ := os.Getwd()
	for at := dir; at != filepath.Dir(at); at = filepath.Dir(at) {
		if _, err := os.Stat(filepath.Join(at, "go.mod")); err == nil {
			return at
		}
	}
	return dir
}

// isFull reports whether the full suite is running.
func isFull() bool { return os.Getenv("PILOT_TEST_FULL") != "" }

// Full skips t outside the full suite; needs says what the test takes beyond Go and make.
func Full(t testing.TB, needs string) {
	t.Helper()
	if !isFull() {
		t.Skipf("needs %s: run make test-full", needs)
	}
}

// EtcdDir is the cache of etcd binaries, in the layout that --etcd-dir reads.
func EtcdDir() string { return filepath.Join(Root(), ".cache", "etcd") }

// Etcd returns the path of a cached etcd. Every version but 2.3.8 belongs to the full suite.
func Etcd(t testing.TB, version string) string {
	t.Helper()
	if version != "2.3.8" {
		Full(t, "etcd "+version)
	}
	path := filepath.Join(EtcdDir(), version, "etcd")
	if _, err := os.Stat(path); err != nil {
		missing(t, "etcd "+version)
	}
	return path
}

// Program returns the path of a program of the full suite, from the cache or else from PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	Full(t, name)
	path, err := exec.LookPath(filepath.Join(Root(), ".cache", "bin", name))
	if err != nil {
		if path, err = exec.LookPath(name); err != nil {
			missing(t, name)
		}
	}
	return path
}

func missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI may not skip", what)
	}
	t.Skipf("%s is not installed: see CONTRIBUTING.md", what)
}

var claims struct {
	sync.Mutex
	held []net.Listener
}

// Loopback returns an address in 127.0.0.0/8 that no other caller on this machine has, so that
// every port below the ephemeral range is free on it. The claim lasts as long as the process.
func Loopback() (netip.Addr, error) {
	const claimPort = 3900
	var err error
	for range 100 {
		addr := netip.AddrFrom4([4]byte{127, byte(64 + rand.N(64)), byte(rand.N(256)), byte(1 + rand.N(254))})
		var l net.Listener
		if l, err = net.Listen("tcp", netip.AddrPortFrom(addr, claimPort).String()); err == nil {
			claims.Lock()
			defer claims.Unlock()
			claims.held = append(claims.held, l)
			return addr, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("find a free loopback address: %w", err)
}

// Addr is Loopback for tests.
func Addr(t testing.TB) netip.Addr {
	t.Helper()
	addr, err := Loopback()
	Must(t, err)
	return addr
}
