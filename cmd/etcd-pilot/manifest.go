package main

import (
	"cmp"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/kube/adopt"
	"github.com/etcd-pilot/etcd-pilot/internal/manifest"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

func manifestCommand() *cobra.Command {
	const flags = " -- --store s3://my-bucket/etcd/main --data-dir /mnt/etcd --pki-dir /etc/etcd-pilot/pki"
	unit := manifestOf("systemd", "Print a systemd unit", flags, writeUnit)
	unit.Flags().String("program", "", "the path of etcd-pilot on the master (default: this program's)")
	pod := manifestOf("static-pod", "Print a static pod", flags, writePod)
	pod.Flags().String("image", "", "the image (default: etcd-pilot, tagged with this program's version)")
	return parentCommand("manifest", "Print a systemd unit or a static pod for an agent's flags", unit, pod)
}

func writeUnit(cmd *cobra.Command, a manifest.Agent) error { return a.Systemd(cmd.OutOrStdout()) }

func writePod(cmd *cobra.Command, a manifest.Agent) error {
	for _, warning := range a.AwaitVolumes() {
		remark(cmd, "warning: %s", warning)
	}
	return a.StaticPod(cmd.OutOrStdout())
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func manifestOf(use, short, example string, write func(*cobra.Command, manifest.Agent) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " -- AGENT FLAGS", Short: short, Example: "  etcd-pilot manifest " + use + example}
	name := cmd.Flags().String("cluster", "", "what to call it, such as main or events (default: the last part of the store's URL)")
	cmd.RunE = runE(func(cmd *cobra.Command, args []string) error {
		flags := pflag.NewFlagSet("agent", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.String("store", "", "")
		flags.String("age-identity", "", "")
		config := agentFlags(flags)
		if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
			return usagef("after -- come only the agent's flags: %s", cmp.Or(strings.Join(flags.Args(), " "), fmt.Sprint(err)))
		}
		for name, value := range map[string]string{
			"listen-localhost": "true", "store": stringFlag(cmd, "store"), "age-identity": stringFlag(cmd, "age-identity"),
		} {
			if !flags.Changed(name) && value != "" {
				_ = flags.Set(name, value)
			}
		}
		c, err := config()
		if err != nil {
			return err
		}
		adopted, err := adoptedPaths(c)
		if err != nil {
			remark(cmd, "warning: %v; run this on the master, so that the member's data and certificates are mounted too", err)
		}
		program, _ := os.Executable()
		clusterName := fmt.Sprintf("%.40s", notInName.ReplaceAllString(strings.ToLower(path.Base(c.Store)), "-"))
		a := manifest.Agent{
			Cluster: cmp.Or(*name, strings.Trim(clusterName, "-"), "main"),
			Program: cmp.Or(stringFlag(cmd, "program"), program),
			Image:   cmp.Or(stringFlag(cmd, "image"), "etcd-pilot:"+strings.ReplaceAll(ownVersion(), "+", "-")),
			Args:    flagArgs(flags), HTTPPort: c.HTTPPort, Paths: slices.Concat(hostPaths(c), adopted, apiServerPaths(c)),
		}
		if c.Address != "auto" {
			a.Address = c.Address
		}
		a.Paths = slices.DeleteFunc(a.Paths, func(p manifest.Path) bool { return p.Path == "" })
		onS3 := strings.HasPrefix(c.Store, "s3:")
		uses := manifest.Clouds{
			AWS: onS3 || c.Route53ZoneID != "", Google: strings.HasPrefix(c.Store, "gs:"), Azure: strings.HasPrefix(c.Store, "azureblob:"),
		}
		for _, warning := range a.Inherit(os.Getenv, uses) {
			remark(cmd, "warning: %s", warning)
		}
		if onS3 && cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")) == "" {
			remark(cmd, "warning: AWS_REGION is not set here, so the agent must get its region some other way")
		}
		return write(cmd, a)
	})
	return cmd
}

// flagArgs returns the flags that were set as arguments, one --name=value for each value.
func flagArgs(flags *pflag.FlagSet) (args []string) {
	flags.Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			args = append(args, "--"+f.Name+either(f.Value.Type() == "bool" && value == "true", "", "="+value))
		}
	})
	return args
}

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
