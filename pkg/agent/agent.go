// Package agent runs one master's etcd, and takes its turn at leading the cluster.
package agent

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host"
)

// RunEtcdIfAsked becomes the linked-in etcd if this process was started to, and then does not
// return. A program calls it first thing in main; without it, an agent has only the binaries that it finds.
func RunEtcdIfAsked() { etcd.RunLinkedIfAsked() }

// Run runs one agent until ctx ends, and then hands over and stops its etcd.
func Run(ctx context.Context, c Config) error { return host.Run(ctx, host.Config(c)) }

// DefaultConfig has the flags' defaults.
func DefaultConfig() Config { return Config(host.DefaultConfig()) }

// Check finds what is wrong with c on any machine. It touches neither disk nor network.
func (c Config) Check() error { return host.Config(c).Check() }

// Config has a field for each flag of "etcd-pilot agent", which documents them. Start from [DefaultConfig].
type Config struct {
	Store, Name, DataDir string
	// WALDir is empty to keep each write-ahead log in its data directory.
	WALDir string
	// Address is an IP address, or "auto".
	Address         string
	ListenLocalhost bool
	// ListenClientURLs are served beside Address and ClientPort.
	ListenClientURLs []string

	ClientPort, PeerPort               uint16
	StandbyClientPort, StandbyPeerPort uint16
	GossipPort, HTTPPort               uint16

	PKIDir       string
	Insecure     bool
	CertLifetime time.Duration
	// CertNames are DNS names or IP addresses.
	CertNames   []string
	AgeIdentity string

	EtcdDirs []string
	// EtcdMirror is a URL, or "off".
	EtcdMirror string
	// EtcdFlags are each NAME=VALUE.
	EtcdFlags []string

	DNSSuffix, HostsFile, Route53ZoneID string
	// PeerBy is "name", "address", or empty for the name if there is a suffix.
	PeerBy string

	AdoptDataDir, AdoptManifest, APIServerManifest string
	AdoptAcrossDisks                               bool

	// VolumeTags are each KEY or KEY=VALUE.
	VolumeTags                      []string
	VolumeNameTag, VolumeNamePrefix string

	PlainHTTP, GuardStandbyPorts, KeepManagerState bool

	// OwnsProcess lets the agent speak for the whole process: it tells systemd that it is ready, alive and stopping.
	OwnsProcess bool

	Logger *slog.Logger
	// EtcdLog gets what etcd logs, a line for each Write. If it is nil, that goes to Logger.
	EtcdLog io.Writer
}
