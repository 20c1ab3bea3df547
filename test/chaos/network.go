package main

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
)

const (
	masters = 5
	// bridge is where the clients and the S3 server are.
	bridge = "10.77.0.1"
)

func namespace(i int) string { return fmt.Sprint("master", i) }

func address(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, byte(10 + i)}) }

func commands(lines ...string) error {
	for _, line := range lines {
		words := strings.Fields(line)
		if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", line, err, out)
		}
	}
	return nil
}

func nft(i int, rule string) string {
	return fmt.Sprintf("ip netns exec %s nft %s", namespace(i), rule)
}

func buildNetwork() error {
	// ip keeps the names of namespaces in /run, and this one is ours alone.
	if err := syscall.Mount("none", "/run", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	lines := []string{"ip link set lo up", "ip link add masters type bridge", "ip addr add " + bridge + "/24 dev masters", "ip link set masters up"}
	for i := range masters {
		ns := namespace(i)
		lines = append(lines, "ip netns add "+ns, fmt.Sprintf("ip link add %s type veth peer name eth0 netns %[1]s", ns), "ip link set "+ns+" master masters up",
			fmt.Sprintf("ip -n %s addr add %s/24 dev eth0", ns, address(i)), "ip -n "+ns+" link set eth0 up", "ip -n "+ns+" link set lo up",
			nft(i, "add table ip faults"), nft(i, "add chain ip faults in { type filter hook input priority 0 ; }"))
	}
	return commands(lines...)
}

// deafen drops what one master gets from another.
func deafen(i, to int) error {
	return commands(nft(i, fmt.Sprintf("add rule ip faults in ip saddr %s drop", address(to))))
}

func mendNetwork() error {
	var lines []string
	for i := range masters {
		lines = append(lines, nft(i, "flush chain ip faults in"))
	}
	return commands(lines...)
}
