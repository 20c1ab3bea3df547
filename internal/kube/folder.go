package kube

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// OtherManifests returns the other files that kubelet runs from a manifest's folder. Those are all files whose names
// do not begin with a dot.
func OtherManifests(manifest string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Dir(manifest))
	for _, entry := range entries {
		if name := entry.Name(); name != filepath.Base(manifest) && !strings.HasPrefix(name, ".") {
			paths = append(paths, filepath.Join(filepath.Dir(manifest), name))
		}
	}
	return paths, err
}

// CheckSoleAPIServer returns an error if kubelet may run another manifest of kube-apiserver than this one.
func CheckSoleAPIServer(manifest string) error {
	others, _ := OtherManifests(manifest) // An unreadable folder is reported when the manifest itself is read.
	for _, path := range others {
		raw, _ := disk.ReadSmall(path)
		if _, err := parsePod(raw, apiserverNames...); err == nil {
			return fmt.Errorf("kubelet also reads %s, and may run that kube-apiserver in place of the one in %s: "+
				"move it out of that folder", path, filepath.Base(manifest))
		}
	}
	return nil
}
