package main

import (
	"cmp"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/manifest"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

// hostPaths are the places on the master that an agent needs.
func hostPaths(c agent.Config) []manifest.Path {
	paths := []manifest.Path{
		{Path: c.DataDir, Written: true, Data: true}, {Path: c.WALDir, Written: true, Data: true},
		{Path: c.PKIDir, Guarded: true}, {Path: c.AgeIdentity, File: true}, {Path: "/etc/hosts", File: true},
	}
	if c.DNSSuffix != "" {
		paths = append(paths, manifest.Path{Path: c.HostsFile, File: true, Written: true})
	}
	for _, dir := range c.EtcdDirs {
		paths = append(paths, manifest.Path{Path: dir, Optional: true})
	}
	if u, err := url.Parse(c.Store); err == nil && u.Scheme == "file" {
		paths = append(paths, manifest.Path{Path: u.Path, Written: true})
	}
	return paths
}

// adoptedPaths returns the paths that the member to adopt uses. Once its pod is retired, they come from the agent's
// saved state.
func adoptedPaths(c agent.Config) ([]manifest.Path, error) {
	paths := dirsOf(true, c.AdoptManifest)
	if m, _ := adopt.Load(c.DataDir); m != nil && m.Taken { // If the file is unreadable, the agent reports that.
		return append(paths, takenPaths(m)...), nil
	}
	var flags map[string]string
	var err error
	if c.AdoptManifest != "" {
		var pod kube.Etcd
		pod, err = kube.ReadEtcd(c.AdoptManifest)
		flags = pod.Flags
	} else if c.AdoptDataDir != "" {
		flags, err = adopt.NotedFlags(c.DataDir, filepath.Clean(c.AdoptDataDir))
	}
	if dir := cmp.Or(c.AdoptDataDir, flags["data-dir"]); dir != "" {
		log := cmp.Or(flags["wal-dir"], etcd.LinkedLog(dir))
		paths = append(paths,
			manifest.Path{Path: dir, Written: true, Optional: true, Data: true},
			manifest.Path{Path: log, Written: true, Data: true})
	}
	for name, value := range flags {
		if strings.HasSuffix(name, "-file") {
			paths = append(paths, certificatePaths(value)...)
		}
	}
	return paths, err
}

// takenPaths are what an adopted member still uses outside the agent's data directory.
func takenPaths(m *adopt.Member) []manifest.Path {
	paths := []manifest.Path{{Path: m.WALDir, Written: true, Data: true}}
	if f := m.TLS; f != nil {
		paths = append(paths, certificatePaths(f.ClientCA, f.ServerCert, f.ServerKey, f.PeerCA, f.PeerCert, f.PeerKey)...)
	}
	for _, flag := range m.Flags {
		if strings.HasSuffix(flag.Name, "-file") {
			paths = append(paths, certificatePaths(flag.Value)...)
		}
	}
	return paths
}

// certificatePaths are optional, because the agent issues its own certificates once the old ones are removed.
func certificatePaths(files ...string) []manifest.Path {
	paths := dirsOf(false, files...)
	for i := range paths {
		paths[i].Optional = true
	}
	return paths
}

// apiServerPaths returns the directories of the manifest that the agent edits and, if that can be read here, of the
// certificates that it names.
func apiServerPaths(c agent.Config) []manifest.Path {
	paths := dirsOf(true, c.APIServerManifest)
	if pod, err := kube.ReadAPIServer(c.APIServerManifest, nil); err == nil {
		paths = append(paths, dirsOf(false, pod.CA, pod.Cert, pod.Key)...)
	}
	return paths
}

// dirsOf returns the directories that hold the files and, for symbolic links, their targets.
func dirsOf(written bool, files ...string) (paths []manifest.Path) {
	for _, file := range files {
		if file == "" {
			continue
		}
		paths = append(paths, manifest.Path{Path: filepath.Dir(file), Written: written})
		if target, err := filepath.EvalSymlinks(file); err == nil {
			paths = append(paths, manifest.Path{Path: filepath.Dir(target), Written: written})
		}
	}
	return paths
}
