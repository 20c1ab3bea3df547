package kube

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// Etcd is what a static pod says of the etcd that it runs.
type Etcd struct {
	// Version is zero if the image's tag holds none.
	Version cluster.Version
	// Flags holds both its flags and its ETCD_* variables, by flag name. Paths are translated to those on the master.
	Flags map[string]string
}

var etcdPaths = []string{
	"data-dir", "wal-dir", "ca-file", "trusted-ca-file", "cert-file", "key-file", "client-crl-file", "crl-file",
}

var etcdListeners = []string{"listen-client-urls", "listen-client-http-urls", "listen-peer-urls"}

// EtcdFlagName returns the flag that an environment variable sets, such as "data-dir" for ETCD_DATA_DIR. It returns
// false for a variable that is not etcd's.
func EtcdFlagName(variable string) (string, bool) {
	name, ok := strings.CutPrefix(variable, "ETCD_")
	return strings.ReplaceAll(strings.ToLower(name), "_", "-"), ok
}

// ReadEtcd reads a manifest in kops' style, with variables, or in kubeadm's, with flags.
func ReadEtcd(file string) (Etcd, error) {
	raw, err := disk.ReadSmall(file)
	if err != nil {
		return Etcd{}, err
	}
	e, err := parseEtcd(raw)
	if err != nil {
		return e, fmt.Errorf("%s is not understood: %w", file, err)
	}
	return e, nil
}

func parseEtcd(raw []byte) (Etcd, error) {
	p, err := parsePod(raw, "etcd")
	if err != nil {
		return Etcd{}, err
	}
	var flags []flag
	for _, variable := range p.Env {
		if name, ok := EtcdFlagName(variable.Name); ok {
			flags = append(flags, flag{name, variable.Value, word{unknown: !variable.ValueFrom.IsZero()}})
		}
	}
	typed, err := p.flags()
	if err != nil {
		return Etcd{}, err
	}
	e := Etcd{Version: p.release(), Flags: map[string]string{}}
	for _, f := range append(flags, typed...) {
		switch {
		case f.at.unknown && (strings.HasPrefix(f.name, "initial-") || f.name == "name" || strings.Contains(f.name, "advertise-")):
			continue // These are read from the member's data instead.
		case f.at.unknown && !slices.Contains(etcdListeners, f.name):
			return e, fmt.Errorf("etcd's %s is decided only when the pod starts: write it out", cluster.Quote(f.name))
		case f.value == "":
			continue
		case slices.Contains(etcdPaths, strings.TrimPrefix(f.name, "peer-")):
			hostPath, ok := p.onHost(f.value)
			if !ok || !path.IsAbs(hostPath) {
				return e, fmt.Errorf("etcd's %s is not on a hostPath volume, so the agent cannot reach it", f.name)
			}
			f.value = hostPath
		}
		e.Flags[f.name] = f.value
	}
	return e, nil
}
