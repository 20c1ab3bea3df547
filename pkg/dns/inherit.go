package dns

import (
	"context"
	"slices"
	"strings"
)

const managerBlock = " etcd-manager["

// Inherit is Sync, and in the same write removes the block that etcd-manager kept for these names.
// A block that also has other names belongs to an etcd-manager that is still running, and stays.
func (h HostsFile) Inherit(ctx context.Context, t Table) (Result, error) {
	return h.update(ctx, t, func(old string) string {
		lines := slices.Collect(strings.Lines(old))
		var kept strings.Builder
		for len(lines) > 0 {
			if n := inherited(lines, t); n > 0 {
				lines = lines[n:]
			} else {
				kept.WriteString(lines[0])
				lines = lines[1:]
			}
		}
		return kept.String()
	})
}

// inherited returns the length of the manager's block that lines begin with, if all its names are in t, or else zero.
func inherited(lines []string, t Table) int {
	if !strings.HasPrefix(normalized(lines[0]), blockStart+managerBlock) {
		return 0
	}
	named := false // a block without names could be any cluster's
	for i := 1; i < len(lines); i++ {
		_, hosts := entry(lines[i])
		switch line := normalized(lines[i]); {
		case strings.HasPrefix(line, blockStart), slices.ContainsFunc(hosts, func(host Host) bool { return !t[host].IsValid() }):
			return 0
		case strings.HasPrefix(line, blockEnd+managerBlock) && named:
			return i + 1
		case len(hosts) > 0:
			named = true
		}
	}
	return 0
}
