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
	// Release is the Kubernetes version in the image's tag, or zero.
	Release cluster.Version
	// Backend is empty if the flag is not given.
	Backend cluster.Backend
	// Edits holds, for each backend but the present one, the edit that would set it.
	Edits map[cluster.Backend]cluster.Edit
	// Overrides are the endpoints of the other etcd clusters in --etcd-servers-overrides. CA, Cert and Key are the files
	// that the apiserver connects to etcd with.
	Overrides     []string
	CA, Cert, Key string

	path    string
	raw     []byte
	patched map[cluster.Backend][]byte
	health  probe
	prefix  string
	servers []string
}

// FindAPIServer returns the path of kube-apiserver's manifest in kubelet's folder, or "" if there is none. It tries
// the names that kops and kubeadm use.
func FindAPIServer(folder string) string {
	for _, extension := range []string{".manifest", ".yaml", ".json"} {
		path := filepath.Join(folder, "kube-apiserver"+extension)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// ReadAPIServer reads a manifest, and checks that its text can be patched to either backend. known is the result of
// an earlier call, or nil. If the file has not changed since, known is returned.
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
	p, _ := parsePod(raw, apiserverNames...) // Neither call can fail, since patch has just made both.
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
		}
		if f.at.unknown {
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
	*get = cmp.Or(p.Readiness.Get, p.Liveness.Get)
	if get.Port == "" {
		get.Scheme, get.Path = "https", "/healthz"
		get.Host, get.Port = value("bind-address"), cmp.Or(value("secure-port"), "6443")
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

// HealthURL returns the URL that kubelet would probe on the master with the given address.
func (s *APIServer) HealthURL(master netip.Addr) string {
	get := s.health.Get
	if addr, _ := netip.ParseAddr(get.Host); get.Host == "" || addr.IsUnspecified() {
		get.Host = master.String()
	}
	scheme := strings.ToLower(cmp.Or(get.Scheme, "http"))
	return scheme + "://" + net.JoinHostPort(get.Host, get.Port) + "/" + strings.TrimPrefix(get.Path, "/")
}

// SetBackend copies the manifest to saveIn, which must be outside kubelet's folder, and then replaces it atomically.
// It returns the path of the copy. If the backend is already set, it does nothing.
func (s *APIServer) SetBackend(to cluster.Backend, saveIn string) (saved string, err error) {
	if s.Backend == to {
		return "", nil
	}
	saved = filepath.Join(saveIn, fmt.Sprintf("%s.%.4x", filepath.Base(s.path), sha256.Sum256(s.raw)))
	if err = disk.MkdirAll(saveIn); err == nil {
		err = disk.WriteFile(saved, s.raw)
	}
	if err == nil {
		if now, err := os.ReadFile(s.path); err != nil || !bytes.Equal(now, s.raw) {
			return "", fmt.Errorf("%s changed while it was being patched", s.path)
		}
		err = disk.Rewrite(s.path, s.patched[to])
	}
	if err != nil {
		return "", fmt.Errorf("cannot set --%s=%s in %s: %w", backendFlag, to, s.path, disk.Cause(err))
	}
	return saved, nil
}
