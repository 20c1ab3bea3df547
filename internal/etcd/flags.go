package etcd

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/etcd-pilot/etcd-pilot/internal/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

// Flag is one of the operator's own flags for etcd.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (f Flag) String() string { return "--" + f.Name + "=" + f.Value }

var (
	flagName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	// managedFlag matches what decides a member's identity, place or trust.
	managedFlag = regexp.MustCompile(`^(name|data-dir|wal-dir|config-file|force-new-cluster.*|proxy.*|discovery.*|version|help|h|` +
		`initial-(cluster.*|advertise-peer-urls)|(listen-(client|peer)|advertise-client)-urls|` +
		`(peer-)?(cert-file|key-file|(trusted-)?ca-file|client-cert-auth|auto-tls|client-(cert|key)-file))$`)
)

// Managed reports whether a flag is one that only the agent may set.
func Managed(name string) bool { return managedFlag.MatchString(name) }

// ParseFlag reads NAME=VALUE, with or without leading dashes.
func ParseFlag(text string) (Flag, error) {
	name, value, ok := strings.Cut(strings.TrimLeft(strings.TrimSpace(text), "-"), "=")
	switch {
	case !ok || !flagName.MatchString(name) || strings.ContainsRune(value, 0):
		return Flag{}, fmt.Errorf("%s is not NAME=VALUE: write an etcd flag such as quota-backend-bytes=4294967296", cluster.Quote(name))
	case Managed(name):
		return Flag{}, fmt.Errorf("etcd's --%s is set by the agent: leave it out", name)
	}
	return Flag{name, value}, nil
}

// WithoutPorts leaves out the flags that open ports of their own, which two generations cannot share.
func WithoutPorts(flags []Flag) []Flag {
	return slices.DeleteFunc(slices.Clone(flags), func(f Flag) bool { return strings.HasPrefix(f.Name, "listen-") })
}

// Limits returns what a v3 member started with these flags accepts.
func Limits(flags []Flag) cluster.Limits {
	limits := cluster.DefaultLimits
	for _, f := range flags {
		switch n, _ := strconv.ParseInt(f.Value, 0, 64); {
		case f.Name == "max-request-bytes" && n > 0:
			limits.RequestBytes = n
		case f.Name == "quota-backend-bytes" && n > 0:
			limits.QuotaBytes = n
		case f.Name == "quota-backend-bytes" && n < 0: // no quota
			limits.QuotaBytes = 1 << 50
		}
	}
	return limits
}

// Identity is who a member is in its generation.
type Identity struct {
	Name  cluster.Name
	Token cluster.Token
	// Peers has the peer URL of every member, this one included.
	Peers map[cluster.Name]string
}

func (id Identity) initialCluster() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(id.Peers)) {
		pairs = append(pairs, string(name)+"="+id.Peers[name])
	}
	return strings.Join(pairs, ",")
}

// Config is how to run one member. Its data directory is either seeded, or empty and to be filled
// by the others: etcd is never allowed to found a cluster by itself.
type Config struct {
	Identity
	DataDir                    string
	ListenClients, ListenPeers []string
	ClientURL                  string
	// TLS has the files for whichever of the two ports is https.
	TLS   pki.Files
	V2    cluster.V2Mode
	Flags []Flag
	// Output is given each line that etcd logs.
	Output func(line string)
}

// URLs writes addresses as etcd's listen flags want them.
func URLs(scheme cluster.Scheme, addrs ...netip.AddrPort) (urls []string) {
	for _, addr := range addrs {
		urls = append(urls, string(scheme)+"://"+addr.String())
	}
	return urls
}

// ShedEntries is how many log entries make a member in [cluster.V2Shed] take a raft snapshot.
const ShedEntries = 50

// args returns the command line, and the operator's flags that this version does not have.
func (c Config) args(ctx context.Context, b Binary) (args, dropped []string, err error) {
	flags := []Flag{
		{"name", string(c.Name)}, {"data-dir", c.DataDir},
		{"listen-client-urls", strings.Join(c.ListenClients, ",")}, {"advertise-client-urls", c.ClientURL},
		{"listen-peer-urls", strings.Join(c.ListenPeers, ",")}, {"initial-advertise-peer-urls", c.Peers[c.Name]},
		{"initial-cluster", c.initialCluster()}, {"initial-cluster-token", string(c.Token)}, {"initial-cluster-state", "existing"},
	}
	secure := func(prefix, url, ca, cert, key string, unchecked bool) {
		if strings.HasPrefix(url, "https:") {
			flags = append(flags, Flag{prefix + "trusted-ca-file", ca}, Flag{prefix + "cert-file", cert}, Flag{prefix + "key-file", key})
			if ca != "" && !unchecked {
				flags = append(flags, Flag{prefix + "client-cert-auth", "true"})
			}
		}
	}
	secure("", c.ClientURL, c.TLS.ClientCA, c.TLS.ServerCert, c.TLS.ServerKey, c.TLS.ClientsUnchecked)
	secure("peer-", c.Peers[c.Name], c.TLS.PeerCA, c.TLS.PeerCert, c.TLS.PeerKey, c.TLS.PeersUnchecked)
	for _, f := range c.Flags {
		switch spelled, known, err := b.spell(ctx, f); {
		case err != nil:
			return nil, nil, err
		case known:
			flags = append(flags, spelled)
		default:
			dropped = append(dropped, f.Name)
		}
	}
	// These come last, and so win over the operator's.
	if b.Version.AtLeast(3, 2) && b.Version.HasV2() {
		switch c.V2 {
		case cluster.V2Serve:
			flags = append(flags, Flag{"enable-v2", "true"})
		case cluster.V2Shed:
			flags = append(flags, Flag{"enable-v2", "false"}, Flag{"snapshot-count", strconv.Itoa(ShedEntries)})
		case cluster.V2Off:
			flags = append(flags, Flag{"enable-v2", "false"})
		case cluster.V2Default:
		}
	}
	for _, f := range flags {
		args = append(args, f.String())
	}
	return args, dropped, nil
}

// CheckFlags finds a value that b would refuse to start with.
func (b Binary) CheckFlags(ctx context.Context, flags []Flag) error {
	_, _, err := Config{Flags: flags}.args(ctx, b)
	return err
}

// spell finds the name under which b knows f: flags lose "experimental-" as they grow up.
func (b Binary) spell(ctx context.Context, f Flag) (Flag, bool, error) {
	bare := strings.TrimPrefix(f.Name, "experimental-")
	spellings := []Flag{f, {bare, f.Value}, {"experimental-" + bare, f.Value}}
	if gate, ok := featureGates[bare]; ok {
		spellings = append(spellings, Flag{"feature-gates", gate + "=" + f.Value})
	}
	for _, spelled := range spellings {
		if known, err := b.knows(ctx, spelled); known || err != nil {
			return spelled, known, err
		}
	}
	return f, false, nil
}

// featureGates are the flags that 3.6 turned into gates.
var featureGates = map[string]string{"initial-corrupt-check": "InitialCorruptCheck", "compact-hash-check-enabled": "CompactHashCheck"}

type flagQuestion struct {
	binary Binary
	flag   Flag
}

// knownFlags remembers answers, which cost a process each and never change.
var knownFlags sync.Map

func (b Binary) knows(ctx context.Context, f Flag) (bool, error) {
	if known, ok := knownFlags.Load(flagQuestion{b, f}); ok {
		return known.(bool), nil
	}
	out, err := b.ask(ctx, f.String())
	if err != nil && !strings.Contains(out, "flag provided but not defined") {
		return false, fmt.Errorf("etcd %s refuses the value of --%s (%w): correct --etcd-flag", b.Version, f.Name, err)
	}
	knownFlags.Store(flagQuestion{b, f}, err == nil)
	return err == nil, nil
}
