package kube

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// APIServer is kube-apiserver's manifest as it was at one moment.
type APIServer struct {
	// Release is Kubernetes' version, or zero.
	Release cluster.Version
	// Backend is empty if the flag is not given.
	Backend cluster.Backend
	// Edits has what would set each backend but the present one.
	Edits map[cluster.Backend]cluster.Edit
	// Overrides are the endpoints of other etcd clusters, and CA, Cert and Key the files that it dials them with.
	Overrides     []string
	CA, Cert, Key string

	path    string
	raw     []byte
	patched map[cluster.Backend][]byte
	health  probe
	prefix  string
	servers []string
}

// FindAPIServer returns the path of kube-apiserver's manifest in kubelet's folder, under the names
// that kops and kubeadm give it, or "".
func FindAPIServer(folder string) string {
	for _, extension := range []string{".manifest", ".yaml", ".json"} {
		path := filepath.Join(folder, "kube-apiserver"+extension)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// ReadAPIServer reads a manifest, and makes sure that either backend can be set in its text. If the
// file is as it was for known, which may be nil, it returns that.
func ReadAPIServer(path string, known *APIServer) (*APIServer, error) {
	raw, err := disk.ReadSmall(path)
	if err != nil {
		return nil, fmt.Errorf("%w: check --apiserver-manifest", err)
	}
	if known != nil && bytes.Equal(raw, known.raw) {
		return known, nil
	}
	s, err := parseAPIServer(raw)
	if err != nil {
		return nil, fmt.Errorf("%s is not understood: %w", path, err)
	}
	s.path = path
	return s, nil
}

func parseAPIServer(raw []byte) (*APIServer, error) {
	s := &APIServer{raw: raw, Edits: map[cluster.Backend]cluster.Edit{}, patched: map[cluster.Backend][]byte{}}
	for _, backend := range []cluster.Backend{cluster.Etcd2, cluster.Etcd3} {
		patched, edit, err := patch(raw, backend)
		if err != nil {
			return nil, err
		}
		if edit.Line == 0 {
			s.Backend = backend
		} else {
			s.Edits[backend], s.patched[backend] = edit, patched
		}
	}
	p, _ := parsePod(raw, apiserverNames...) // patch has seen both succeed
	flags, _ := p.flags()
	value := func(name string) string { f, _ := last(flags, name); return f.value }
	file := func(name string) string {
		if outside, ok := p.onHost(value(name)); ok {
			return outside
		}
		return value(name)
	}
	s.Release, s.CA, s.Cert, s.Key = p.release(), file("etcd-cafile"), file("etcd-certfile"), file("etcd-keyfile")
	s.prefix = "/" + strings.Trim(cmp.Or(value("etcd-prefix"), cluster.GuardKey), "/")
	s.servers = strings.Split(value("etcd-servers"), ",")
	for _, f := range flags {
		if f.name != "etcd-servers-overrides" {
			continue
		} else if f.at.unknown {
			return nil, fmt.Errorf("its --%s comes from a variable: write it out", f.name)
		}
		for override := range strings.SplitSeq(f.value, ",") {
			_, urls, _ := strings.Cut(override, "#")
			for url := range strings.SplitSeq(urls, ";") {
				if url != "" && !slices.Contains(s.servers, url) && !slices.Contains(s.Overrides, url) {
					s.Overrides = append(s.Overrides, url)
				}
			}
		}
	}
	get := &s.health.Get
	if *get = cmp.Or(p.Readiness.Get, p.Liveness.Get); get.Port == "" {
		get.Scheme, get.Host, get.Port, get.Path = "https", value("bind-address"), cmp.Or(value("secure-port"), "6443"), "/healthz"
	}
	for _, named := range p.Ports {
		if named.Name == get.Port {
			get.Port = named.Port
		}
	}
	return s, nil
}

// CheckWritable returns nil if the manifest can be replaced.
func (s *APIServer) CheckWritable() error {
	target, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	return disk.Writable(filepath.Dir(target))
}

// IsOverride reports whether the cluster on a client port is one of the overrides, and not the main one.
func (s *APIServer) IsOverride(port uint16) bool {
	onPort := func(endpoint string) bool {
		return strings.HasSuffix(strings.TrimSuffix(endpoint, "/"), fmt.Sprintf(":%d", port))
	}
	return slices.ContainsFunc(s.Overrides, onPort) && !slices.ContainsFunc(s.servers, onPort)
}

// HealthURL is the one that kubelet would ask, on a master with an address.
func (s *APIServer) HealthURL(master netip.Addr) string {
	get := s.health.Get
	if addr, _ := netip.ParseAddr(get.Host); get.Host == "" || addr.IsUnspecified() {
		get.Host = master.String()
	}
	return strings.ToLower(cmp.Or(get.Scheme, "http")) + "://" + net.JoinHostPort(get.Host, get.Port) + "/" + strings.TrimPrefix(get.Path, "/")
}

// SetBackend saves the manifest in a directory outside kubelet's folder, and then replaces it in
// one step. It returns the saved file's path. With the backend already set, it does nothing.
func (s *APIServer) SetBackend(to cluster.Backend, saveIn string) (saved string, err error) {
	if s.Backend == to {
		return "", nil
	}
	saved = filepath.Join(saveIn, fmt.Sprintf("%s.%.4x", filepath.Base(s.path), sha256.Sum256(s.raw)))
	if err = disk.MkdirAll(saveIn); err == nil {
		err = disk.WriteFile(saved, s.raw)
	}
	if now, readErr := os.ReadFile(s.path); err == nil && (readErr != nil || !bytes.Equal(now, s.raw)) {
		return "", fmt.Errorf("%s changed while it was being patched", s.path)
	}
	if err == nil {
		err = disk.Rewrite(s.path, s.patched[to])
	}
	if err != nil {
		return "", fmt.Errorf("cannot set --%s=%s in %s: %w", backendFlag, to, s.path, disk.Cause(err))
	}
	return saved, nil
}
