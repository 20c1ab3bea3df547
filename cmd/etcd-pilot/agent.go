package main

import (
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/host"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

// agentFlags declares an agent's flags. Call the function that it returns once they are parsed.
func agentFlags(f *pflag.FlagSet) func() (agent.Config, error) {
	c := agent.DefaultConfig()
	f.StringVar(&c.Name, "name", "",
		"member name, unique in the cluster (default: the one saved in the data directory, else the host name)")
	f.StringVar(&c.DataDir, "data-dir", "", "holds everything that the agent keeps on this master; required, and must exist")
	f.StringVar(&c.WALDir, "wal-dir", "",
		"keep etcd's write-ahead logs in this directory, on a separate disk; must exist (default: an adopted pod's, else --data-dir)")
	f.StringVar(&c.Address, "address", c.Address, "the IP to listen on and advertise; auto is that of the default route")
	f.BoolVar(&c.ListenLocalhost, "listen-localhost", false, "also serve clients on 127.0.0.1, and with an IPv6 address on ::1")
	f.StringArrayVar(&c.ListenClientURLs, "listen-client-url", nil,
		"also serve clients at this URL, such as https://0.0.0.0:2379; repeatable")
	f.Uint16Var(&c.ClientPort, "client-port", c.ClientPort, "etcd's client port")
	f.Uint16Var(&c.PeerPort, "peer-port", c.PeerPort, "etcd's peer port")
	f.Uint16Var(&c.StandbyClientPort, "standby-client-port", c.StandbyClientPort,
		"a new generation's client port, until it is committed")
	f.Uint16Var(&c.StandbyPeerPort, "standby-peer-port", c.StandbyPeerPort,
		"a new generation's peer port, until it is committed")
	f.Uint16Var(&c.GossipPort, "gossip-port", c.GossipPort, "the agents' gossip, TCP and UDP")
	f.Uint16Var(&c.HTTPPort, "http-port", c.HTTPPort, "read-only /healthz, /readyz, /metrics and /status")
	f.StringVar(&c.PKIDir, "pki-dir", "", "the cluster's CAs; turns on mutual TLS and encrypted gossip")
	f.BoolVar(&c.Insecure, "insecure", false, "run with neither TLS nor encrypted gossip")
	f.DurationVar(&c.CertLifetime, "cert-lifetime", c.CertLifetime,
		"how long this member's certificates last; they are renewed half way")
	f.StringArrayVar(&c.CertNames, "cert-name", nil, "another DNS name or IP address for this member's certificates; repeatable")
	f.StringArrayVar(&c.EtcdDirs, "etcd-dir", c.EtcdDirs, "holds VERSION/etcd or etcd-vVERSION/etcd; repeatable")
	f.StringVar(&c.EtcdMirror, "etcd-mirror", c.EtcdMirror, "where missing versions are downloaded from; off for never")
	f.StringArrayVar(&c.EtcdFlags, "etcd-flag", nil, "NAME=VALUE, passed on to every etcd version that knows it; repeatable")
	f.StringVar(&c.DNSSuffix, "dns-suffix", "", "publish NAME+SUFFIX for every member")
	f.StringVar(&c.HostsFile, "hosts-file", c.HostsFile, "rewritten only when there is a suffix")
	f.StringVar(&c.Route53ZoneID, "route53-zone-id", "", "also publish the names in this hosted zone")
	f.StringVar(&c.PeerBy, "peer-by", "", "what peer URLs hold: name or address (default: name with a suffix)")
	f.StringVar(&c.AdoptDataDir, "adopt-data-dir", "",
		"take over the unmanaged member whose data is in this directory; run once before its etcd is stopped, and once after")
	f.StringVar(&c.AdoptManifest, "adopt-manifest", "", "take over the member that this static pod runs, and retire the pod")
	f.BoolVar(&c.AdoptAcrossDisks, "adopt-across-disks", false,
		"let adoption move the data from a separate disk to that of --data-dir")
	f.StringVar(&c.APIServerManifest, "apiserver-manifest", "",
		"keep this kube-apiserver static pod on the right storage backend; for the main cluster only")
	volumeFlags(f, &c.VolumeTags, &c.VolumeNameTag, &c.VolumeNamePrefix)
	f.BoolVar(&c.PlainHTTP, "plain-http", false, "run etcd without TLS, and use --pki-dir only to encrypt gossip")
	f.BoolVar(&c.GuardStandbyPorts, "guard-standby-ports", false,
		"shut the standby ports to all but the masters, with nftables; needs CAP_NET_ADMIN")
	f.BoolVar(&c.KeepManagerState, "keep-manager-state", false,
		"keep etcd-manager's state file in --data-dir true, so that it can take the member back")
	format := f.String("log-format", "text", "text or json")
	return func() (agent.Config, error) {
		c.Store, _ = f.GetString("store")
		c.AgeIdentity, _ = f.GetString("age-identity")
		if *format != "text" && *format != "json" {
			return c, usagef("--log-format is text or json, not %s", cluster.Quote(*format))
		}
		if err := c.Check(); err != nil {
			return c, usageError{err}
		}
		return c, nil
	}
}

// agentEnded is the exit status of an agent that has already logged its error, so there is nothing more to print.
type agentEnded int

func (e agentEnded) Error() string { return fmt.Sprint("exit status ", int(e)) }

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "agent", Short: "Run one member, until SIGTERM; SIGHUP starts a new etcd-pilot without restarting etcd", Args: cobra.NoArgs,
		Example: "  etcd-pilot agent --store s3://my-bucket/etcd/main --name etcd-a --data-dir /mnt/etcd \\\n" +
			"    --pki-dir /etc/etcd-pilot/pki --dns-suffix .internal.example.com --listen-localhost",
	}
	config := agentFlags(cmd.Flags())
	cmd.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		c, err := config()
		if err != nil {
			return err
		}
		if stringFlag(cmd, "log-format") == "json" {
			c.Logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
		} else {
			c.Logger, c.EtcdLog = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)), cmd.ErrOrStderr()
		}
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(40) // most of the heap is buffers for moving data, which cost little to scan
		}
		status, err := host.RunProgram(cmd.Context(), host.Config(c))
		if err == nil && status != 0 {
			return agentEnded(status)
		}
		return err
	})
	return cmd
}
