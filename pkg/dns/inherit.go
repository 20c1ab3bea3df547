package dns

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"strings"
)

const managerBlock = " etcd-manager["

// Lookup returns the address that the file gives a name, in whoever's block.
func (h HostsFile) Lookup(host Host) (addr netip.Addr, found bool) {
	if info, err := os.Stat(h.Path); err != nil || !info.Mode().IsRegular() || info.Size() > maxHostsBytes {
		return addr, false
	}
	content, _ := os.ReadFile(h.Path)
	for line := range strings.Lines(string(content)) {
		if addr, hosts := entry(line); slices.Contains(hosts, host) {
			return addr, true
		}
	}
	return addr, false
}

// Inherit is Sync, and in the same write removes the block that etcd-manager kept for these names.
// One that has other names too belongs to a manager that is still at work, and stays.
func (h HostsFile) Inherit(ctx context.Context, t Table) (Result, error) {
	return h.update(ctx, t, func(old string) string {
		var kept, block []string
		ours := false
		for line := range strings.Lines(old) {
			_, hosts := entry(line)
			switch {
			case strings.HasPrefix(plain(line), blockStart):
				kept, block, ours = append(kept, block...), nil, strings.HasPrefix(plain(line), blockStart+managerBlock)
			case slices.ContainsFunc(hosts, func(host Host) bool { return !t[host].IsValid() }):
				ours = false
			}
			if block = append(block, line); ours && len(block) > 2 && strings.HasPrefix(plain(line), blockEnd+managerBlock) {
				block, ours = nil, false
			}
		}
		return strings.Join(append(kept, block...), "")
	})
}
