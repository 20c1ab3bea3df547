package main

import (
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

const (
	masters = 5
	// bridge is where the clients and the S3 server are.
	bridge      = "10.77.0.1"
	cloneBridge = "10.78.0.1"
)

func namespace(i int) string { return fmt.Sprint("master", i) }

func cloneNamespace(i int) string { return fmt.Sprint("clone", i) }

func inNamespace(ns string) []string { return []string{"ip", "netns", "exec", ns} }

// address is a master's after it has moved so many times.
func address(i, moves int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 77, 0, byte(10*(1+moves) + i)})
}

func cloneAddress(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 78, 0, byte(10 + i)}) }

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

// buildNetwork makes a bridge for the masters, and another for their clones. The clones have a route to the S3
// server, but masters and clones cannot reach each other.
func buildNetwork() error {
	// ip keeps the names of namespaces in /run, so mount a private one.
	if err := syscall.Mount("none", "/run", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	lines := slices.Concat([]string{"ip link set lo up"}, addBridge("masters", bridge), addBridge("clones", cloneBridge))
	for i := range masters {
		lines = append(lines, addHost(namespace(i), "masters", address(i, 0))...)
		lines = append(lines, addHost(cloneNamespace(i), "clones", cloneAddress(i))...)
		lines = append(lines, nft(i, "add table ip faults"), nft(i, "add chain ip faults in { type filter hook input priority 0 ; }"),
			fmt.Sprintf("ip -n %s route add %s/32 via %s", cloneNamespace(i), bridge, cloneBridge))
	}
	return commands(lines...)
}

func addBridge(name, addr string) []string {
	return []string{"ip link add " + name + " type bridge", "ip addr add " + addr + "/24 dev " + name, "ip link set " + name + " up"}
}

func addHost(ns, bridgeName string, addr netip.Addr) []string {
	return []string{
		"ip netns add " + ns, fmt.Sprintf("ip link add %s type veth peer name eth0 netns %[1]s", ns),
		fmt.Sprintf("ip link set %s master %s up", ns, bridgeName), fmt.Sprintf("ip -n %s addr add %s/24 dev eth0", ns, addr),
		"ip -n " + ns + " link set eth0 up", "ip -n " + ns + " link set lo up",
	}
}

// readdress gives a master another address in place of the one that it has.
func readdress(i int, addr netip.Addr) error {
	ip := "ip -n " + namespace(i)
	return commands(ip+" -4 addr flush dev eth0", fmt.Sprintf("%s addr add %s/24 dev eth0", ip, addr))
}

// dropFrom drops the packets that a master receives from an address.
func dropFrom(i int, from netip.Addr) error {
	return commands(nft(i, fmt.Sprintf("add rule ip faults in ip saddr %s drop", from)))
}

func healNetwork() error {
	var lines []string
	for i := range masters {
		lines = append(lines, nft(i, "flush chain ip faults in"))
	}
	return commands(lines...)
}
