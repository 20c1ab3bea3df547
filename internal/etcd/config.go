package etcd

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
)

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

// Config says how to run one member. Its data directory has either been bootstrapped, or is empty and will be filled
// by the other members. etcd is never allowed to start a new cluster by itself.
type Config struct {
	Identity
	DataDir                    string
	ListenClients, ListenPeers []string
	// ListenHTTP moves the HTTP API to URLs of its own. A version that cannot do that serves both APIs on all URLs.
	ListenHTTP []string
	ClientURL  string
	// TLS has the files for whichever of the two ports is https.
	TLS pki.Files
	// DialsTLS gives it the peers' files even if its own peer URL is plain HTTP, since another member's may not be.
	DialsTLS bool
	// ShowsClients keeps it to TLS 1.2, if it has a flag for that. The client port can then see each client's certificate.
	ShowsClients bool
	V2           cluster.V2Mode
	Flags        []Flag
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
	flags, clients := []Flag{}, slices.Concat(c.ListenClients, c.ListenHTTP)
	if apart := (Flag{HTTPFlag, strings.Join(c.ListenHTTP, ",")}); apart.Value != "" {
		if known, err := b.knows(ctx, apart); err != nil {
			return nil, nil, err
		} else if known {
			flags, clients = append(flags, apart), c.ListenClients
		}
	}
	// etcd makes a new log in a temporary directory and renames that into place, which would replace a link.
	if target := LinkedLog(c.DataDir); target != "" {
		flags = append(flags, Flag{"wal-dir", target})
	}
	flags = append([]Flag{
		{"name", string(c.Name)}, {"data-dir", c.DataDir},
		{"listen-client-urls", strings.Join(clients, ",")}, {"advertise-client-urls", c.ClientURL},
		{"listen-peer-urls", strings.Join(c.ListenPeers, ",")}, {"initial-advertise-peer-urls", c.Peers[c.Name]},
		{"initial-cluster", c.initialCluster()}, {"initial-cluster-token", string(c.Token)},
		{"initial-cluster-state", "existing"},
	}, flags...)
	secure := func(prefix string, needed bool, ca, cert, key string, unchecked bool) {
		if needed {
			flags = append(flags, Flag{prefix + "trusted-ca-file", ca})
			flags = append(flags, Flag{prefix + "cert-file", cert}, Flag{prefix + "key-file", key})
			if ca != "" && !unchecked {
				flags = append(flags, Flag{prefix + "client-cert-auth", "true"})
			}
		}
	}
	clientURLs := strings.Join(slices.Concat(c.ListenClients, c.ListenHTTP, []string{c.ClientURL}), ",")
	secure("", strings.Contains(clientURLs, "https:"), c.TLS.ClientCA, c.TLS.ServerCert, c.TLS.ServerKey, c.TLS.ClientsUnchecked)
	peersUseTLS := c.DialsTLS || strings.Contains(c.Peers[c.Name], "https:")
	secure("peer-", peersUseTLS, c.TLS.PeerCA, c.TLS.PeerCert, c.TLS.PeerKey, c.TLS.PeersUnchecked)
	for _, f := range c.Flags {
		switch resolved, known, err := b.resolve(ctx, f); {
		case err != nil:
			return nil, nil, err
		case known:
			flags = append(flags, resolved)
		default:
			dropped = append(dropped, f.Name)
		}
	}
	// These come last, and so win over the operator's.
	if only12 := (Flag{"tls-max-version", "TLS1.2"}); c.ShowsClients && Value(c.Flags, "tls-min-version") != "TLS1.3" {
		if known, _ := b.knows(ctx, only12); known {
			flags = append(flags, only12)
		}
	}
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
