package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// AwaitVolumes keeps a pod from starting while a data directory that is a mount point here is not mounted.
//
// kubelet starts no pod before all of its hostPath directories exist. That is enough for a directory within a
// volume. A mount point exists either way, so the pod also asks for the lost+found on the volume.
func (a *Agent) AwaitVolumes() (warnings []string) {
	for _, p := range merged(a.Paths) {
		if !p.Data || p.Optional || !isMountPoint(p.Path) {
			continue
		}
		marker := filepath.Join(p.Path, "lost+found")
		if info, err := os.Stat(marker); err == nil && info.IsDir() {
			a.Paths = append(a.Paths, Path{Path: marker})
		} else {
			warnings = append(warnings, fmt.Sprintf("%s is a mount point, and this pod cannot tell whether it is mounted: "+
				"make the directory %s, and print the pod again", p.Path, marker))
		}
	}
	return warnings
}

func isMountPoint(dir string) bool {
	var own, parent syscall.Stat_t
	return syscall.Stat(dir, &own) == nil && syscall.Stat(dir+"/..", &parent) == nil && own.Dev != parent.Dev
}
