// Package dns publishes members' names, in a hosts file and in a Route53 zone. Both are shared
// with other writers, so each Sync reads what is there and changes only its own part.
package dns

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Host is a DNS name in lower case, without a final dot.
type Host string

var hostPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*$`)

// ParseHost checks and normalises a name.
func ParseHost(text string) (Host, error) {
	name := strings.ToLower(strings.TrimSuffix(text, "."))
	if len(name) > 253 || !hostPattern.MatchString(name) {
		return "", fmt.Errorf("%s is not a DNS name: use letters, digits and hyphens, with dots between labels of up to 63",
			cluster.Quote(text))
	}
	return Host(name), nil
}

// Table says which address each name should have.
type Table map[Host]netip.Addr

func (t Table) hosts() []Host { return slices.Sorted(maps.Keys(t)) }

// check keeps anything but a name and an address from being written.
func (t Table) check() error {
	for _, host := range t.hosts() {
		if parsed, err := ParseHost(string(host)); err != nil {
			return err
		} else if parsed != host || !t[host].IsValid() || t[host].Zone() != "" {
			return fmt.Errorf("cannot publish %s as %s", cluster.Quote(string(host)), cluster.Quote(t[host].String()))
		}
	}
	return nil
}

// Result says what a Sync did.
type Result struct {
	Changed bool
	// Conflicts has a sentence for each entry of another writer that disagrees with the table. Such entries are left alone.
	Conflicts []string
}
