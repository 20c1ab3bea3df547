package kops

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
)

// kops gives its four clusters the client ports 4001 to 4004, and itself uses 3986 to 4006. The agent's two further
// ports lie this far below the client port: 3971 to 3974, and 3981 to 3984.
const standbyPeerBelow, httpBelow = 30, 20

// member is what a volume provider finds. A name or an address that is empty is left to the agent.
type member struct{ dataDir, name, address string }

// agentFlags translates etcd-manager's options and environment into the agent's flags.
func (o *Options) agentFlags(m member, env environment) ([]string, error) {
	client, peer := o.clientURLs[0], o.peerURLs[0]
	args := []string{"--keep-manager-state", "--guard-standby-ports", "--etcd-mirror=off"}
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, "--"+name+"="+value)
			}
		}
	}
	add("store", o.storeURL())
	add("data-dir", m.dataDir)
	add("name", m.name)
	add("address", m.address)
	add("client-port", client.port.String())
	add("peer-port", peer.port.String())
	add("standby-client-port", o.quarantineURLs[0].port.String())
	add("standby-peer-port", (client.port - standbyPeerBelow).String())
	add("gossip-port", o.grpcPort.String())
	add("http-port", cmp.Or(o.metricsPort, client.port-httpBelow).String())
	add("listen-client-url", o.listenURLs(env)...)
	add("dns-suffix", o.suffix())
	if peer.host == ownAddress {
		add("peer-by", "address")
	}
	if o.provider == onAWS {
		add("volume-tag", o.volumes.Tags...)
		add("volume-name-tag", o.volumes.NameTag)
		add("volume-name-prefix", o.volumes.NamePrefix)
	}
	if o.metricsURLs != "" {
		expand := strings.NewReplacer(ownName, m.name+o.suffix(), ownAddress, inURL(m.address))
		add("etcd-flag", "listen-metrics-urls="+expand.Replace(o.metricsURLs))
	}
	tlsFlags, tlsErr := o.tlsFlags(env)
	etcdFlags, etcdErr := env.etcdFlags()
	return slices.Concat(args, tlsFlags, etcdFlags), cmp.Or(tlsErr, etcdErr)
}

// inURL puts an IPv6 address in brackets.
func inURL(address string) string { return strings.TrimSuffix(net.JoinHostPort(address, ""), ":") }

func (o *Options) suffix() string {
	if o.dnsSuffix == "" {
		return ""
	}
	return "." + strings.TrimPrefix(o.dnsSuffix, ".")
}

func (o *Options) plainHTTP() bool { return o.etcdInsecure || o.clientURLs[0].scheme == cluster.HTTP }

// listenURLs are on every address of the master, unless the options say otherwise. kube-apiserver dials 127.0.0.1.
func (o *Options) listenURLs(env environment) (all []string) {
	if given := etcd.List(env["ETCD_LISTEN_CLIENT_URLS"]); len(given) > 0 {
		return given
	}
	for _, u := range o.clientURLs {
		if o.etcdInsecure {
			u.scheme = cluster.HTTP
		}
		all = append(all, fmt.Sprintf("%s://%s:%s", u.scheme, inURL(o.listenAddress), u.port))
	}
	return all
}

func (o *Options) tlsFlags(env environment) ([]string, error) {
	lifetime, err := env.duration("ETCD_MANAGER_CERT_DURATION", 2*year)
	switch {
	case o.plainHTTP() && o.insecure:
		return []string{"--insecure"}, err
	case o.plainHTTP():
		return []string{"--pki-dir=" + o.pkiDir, "--plain-http"}, err
	}
	args := []string{"--pki-dir=" + o.pkiDir, "--cert-lifetime=" + lifetime.String()}
	for _, u := range o.clientURLs {
		if u.host != ownName && u.host != ownAddress {
			args = append(args, "--cert-name="+u.host)
		}
	}
	return args, err
}

// settings translates etcd-manager's options and environment into lines of control/settings.yaml.
func (o *Options) settings(env environment) ([]string, error) {
	hourly, hourlyErr := env.duration("ETCD_MANAGER_HOURLY_BACKUPS_RETENTION", 7*day)
	daily, dailyErr := env.duration("ETCD_MANAGER_DAILY_BACKUPS_RETENTION", 2*year)
	return []string{
		"followSpec: true", "backupInterval: " + o.backupInterval.String(),
		fmt.Sprintf("retention: {hourly: %s, daily: %s}", hourly, daily), "deleteVersions: true",
	}, cmp.Or(hourlyErr, dailyErr)
}

// storeURL corrects the directory that kops names on bare metal. That is the same for all clusters, and lies inside
// the container, where nothing outlasts a restart.
func (o *Options) storeURL() string {
	dir, isDir := strings.CutPrefix(o.store, "file://")
	if !isDir || o.static == nil {
		return o.store
	}
	return "file://" + o.root().Path(dir) + "/" + o.clusterName
}
