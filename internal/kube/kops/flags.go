// Package kops lets the program stand in for etcd-manager in the pod that kops writes. It reads that program's flags and
// variables, readies the volume and the store, and returns the ordinary agent flags that mean the same.
package kops

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/volume"
)

// provider is where the member's volume comes from.
type provider string

const (
	noProvider provider = ""
	onAWS      provider = "aws"
	external   provider = "external"
)

// Options are etcd-manager's flags.
type Options struct {
	// EnvFile has more variables, for [LoadEnvFile].
	EnvFile string

	clusterName, store, dataDir, pkiDir, dnsSuffix string
	address, listenAddress, metricsURLs            string
	clientURLs, quarantineURLs, peerURLs           urls
	grpcPort, metricsPort                          port
	insecure, etcdInsecure, containerized          bool
	backupInterval                                 time.Duration
	provider                                       provider
	volumes                                        volume.Selector
	static                                         *staticConfig
}

// ParseFlags reads etcd-manager's command line, which has that program's defaults.
func ParseFlags(args []string) (*Options, error) {
	o := &Options{
		clientURLs: urls{{cluster.HTTPS, ownAddress, 4001}}, quarantineURLs: urls{{cluster.HTTPS, ownAddress, 8001}},
		peerURLs: urls{{cluster.HTTPS, ownAddress, 2380}}, grpcPort: 8000,
	}
	f := o.flagSet()
	if err := f.Parse(args); errors.Is(err, flag.ErrHelp) {
		return nil, errors.New("under this name, the program takes the flags that kops gives to etcd-manager: see docs/kops.md")
	} else if err != nil {
		return nil, errors.New(cluster.Plain(fmt.Sprintf("%.600s", err)))
	}
	if f.NArg() > 0 {
		return nil, fmt.Errorf("%s is not a flag: write --NAME=VALUE", cluster.Quote(f.Arg(0)))
	}
	o.volumes.NamePrefix = o.clusterName + "-"
	return o, cmp.Or(o.checkProvider(), o.check())
}

func (o *Options) flagSet() *flag.FlagSet {
	f := flag.NewFlagSet("etcd-manager", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.StringVar(&o.EnvFile, "env-file", "", "")
	f.StringVar(&o.clusterName, "cluster-name", "", "")
	f.StringVar(&o.store, "backup-store", "", "")
	f.StringVar(&o.dataDir, "data-dir", "", "")
	f.StringVar(&o.pkiDir, "pki-dir", "/etc/kubernetes/pki/etcd-manager", "")
	f.StringVar(&o.dnsSuffix, "dns-suffix", "", "")
	f.StringVar(&o.address, "address", "", "")
	f.StringVar(&o.listenAddress, "etcd-address", "0.0.0.0", "")
	f.StringVar(&o.metricsURLs, "listen-metrics-urls", "", "")
	f.Var(&o.clientURLs, "client-urls", "")
	f.Var(&o.quarantineURLs, "quarantine-client-urls", "")
	f.Var(&o.peerURLs, "peer-urls", "")
	f.Var(&o.grpcPort, "grpc-port", "")
	f.Var(&o.metricsPort, "etcd-manager-metrics-port", "")
	f.BoolVar(&o.insecure, "insecure", false, "")
	f.BoolVar(&o.etcdInsecure, "etcd-insecure", false, "")
	f.BoolVar(&o.containerized, "containerized", false, "")
	f.DurationVar(&o.backupInterval, "backup-interval", 15*time.Minute, "")
	f.StringVar((*string)(&o.provider), "volume-provider", "", "")
	f.StringVar(&o.volumes.NameTag, "volume-name-tag", "", "")
	f.Func("volume-tag", "", func(tag string) error {
		o.volumes.Tags = append(o.volumes.Tags, tag)
		return nil
	})
	f.Func("static-config", "", func(text string) (err error) {
		o.static, err = parseStaticConfig(text)
		return err
	})

	// These have no effect: the agent has its own pace and its own log, and only OpenStack has a use for the network.
	f.Duration("discovery-poll-interval", 0, "")
	for _, name := range strings.Fields("network-cidr v vmodule log_dir log_file log_file_max_size log_backtrace_at " +
		"stderrthreshold alsologtostderrthreshold") {
		f.String(name, "", "")
	}
	for _, name := range strings.Fields("logtostderr alsologtostderr one_output skip_headers skip_log_headers add_dir_header " +
		"legacy_stderr_threshold_behavior") {
		f.Bool(name, false, "")
	}
	return f
}

func (o *Options) checkProvider() error {
	switch o.provider {
	case onAWS:
		return o.volumes.Check()
	case external:
		if len(o.volumes.Tags) != 1 {
			return errors.New("--volume-provider=external takes one --volume-tag: how the name of the member's directory begins")
		}
	case noProvider:
		if o.dataDir == "" {
			return errors.New("give --volume-provider or --data-dir")
		}
	default:
		return fmt.Errorf("etcd-pilot has no volume provider %s, only aws and external: "+
			"remove manager.image from the cluster spec, to go on with etcd-manager", cluster.Quote(string(o.provider)))
	}
	return nil
}

func (o *Options) check() error {
	switch peer := o.peerURLs[0]; {
	case o.clusterName == "" || o.store == "":
		return errors.New("--cluster-name and --backup-store are required")
	case o.backupInterval < time.Second:
		return fmt.Errorf("--backup-interval is %s: give 1s or more", o.backupInterval)
	case len(o.peerURLs) > 1 || peer.host != ownName && peer.host != ownAddress:
		return fmt.Errorf("--peer-urls must be one URL, with %s or %s for its host", ownName, ownAddress)
	case peer.host == ownName && o.dnsSuffix == "":
		return fmt.Errorf("%s in --peer-urls needs --dns-suffix", ownName)
	case !o.etcdInsecure && peer.scheme != o.clientURLs[0].scheme:
		return errors.New("--client-urls and --peer-urls must both be https, or both http")
	}
	if _, err := cluster.ParseName(o.clusterName); err != nil {
		return fmt.Errorf("--cluster-name: %w", err)
	}
	return nil
}

// root is where the master's files are.
func (o *Options) root() volume.Root {
	if o.containerized {
		return "/rootfs"
	}
	return ""
}

// port is a flag's value.
type port uint16

func (p port) String() string { return strconv.Itoa(int(p)) }

func (p *port) Set(text string) error {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return errors.New("write a port number")
	}
	*p = port(n)
	return nil
}

// The hosts in a URL that stand for this master.
const ownName, ownAddress = "__name__", "__address__"

// urls are a flag's value. There is always at least one.
type urls []memberURL

type memberURL struct {
	scheme cluster.Scheme
	host   string
	port   port
}

func (u *urls) String() string { return "" }

func (u *urls) Set(list string) error {
	*u = nil
	for text := range strings.SplitSeq(list, ",") {
		scheme, rest, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(text), "/"), "://")
		colon := strings.LastIndexByte(rest, ':')
		parsed := memberURL{scheme: cluster.Scheme(scheme), host: strings.Trim(rest[:max(0, colon)], "[]")}
		err := parsed.port.Set(rest[colon+1:])
		if err != nil || parsed.port == 0 || parsed.host == "" || parsed.scheme != cluster.HTTP && parsed.scheme != cluster.HTTPS {
			return errors.New("write URLs such as https://__name__:4001, with commas between them")
		}
		*u = append(*u, parsed)
	}
	return nil
}
