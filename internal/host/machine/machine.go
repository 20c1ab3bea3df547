// Package machine tells a running master from a copy that was booted from its disks.
package machine

import (
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// ID stands for this boot of the kernel and this network namespace. Neither is on any disk, and only one agent at a
// time can listen on an address in them. It is empty where they cannot be read.
func ID() cluster.Machine {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	network, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return ""
	}
	return cluster.Machine(fmt.Sprintf("%.6x", sha256.Sum256(append(boot, network...))))
}
