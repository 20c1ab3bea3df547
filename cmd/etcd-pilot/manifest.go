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

	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/manifest"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

func manifestCommand() *cobra.Command {
	const flags = " -- --store s3://my-bucket/etcd/main --data-dir /mnt/etcd --pki-dir /etc/etcd-pilot/pki"
	unit := manifestOf("systemd", "Print a systemd unit", flags, manifest.Agent.Systemd)
	unit.Flags().String("program", "", "the path of etcd-pilot on the master (default: this program's)")
	pod := manifestOf("static-pod", "Print a static pod", flags, manifest.Agent.StaticPod)
	pod.Flags().String("image", "", "the image (default: etcd-pilot, tagged with this program's version)")
	return family("manifest", "Print a systemd unit or a static pod for an agent's flags", unit, pod)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func manifestOf(use, short, example string, write func(manifest.Agent, io.Writer) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " -- AGENT FLAGS", Short: short, Example: "  etcd-pilot manifest " + use + example}
	name := cmd.Flags().String("cluster", "", "what to call it, such as main or events (default: the last part of the store's URL)")
	cmd.RunE = does(func(cmd *cobra.Command, args []string) error {
		flags := pflag.NewFlagSet("agent", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.String("store", "", "")
		flags.String("age-identity", "", "")
		config := agentFlags(flags)
		if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
			return usagef("after -- come only the agent's flags: %s", cmp.Or(strings.Join(flags.Args(), " "), fmt.Sprint(err)))
		}
		for name, value := range map[string]string{"listen-localhost": "true", "store": stringFlag(cmd, "store")} {
			if !flags.Changed(name) && value != "" {
				_ = flags.Set(name, value)
			}
		}
		c, err := config()
		if err != nil {
			return err
		}
		if _, err := kube.ReadEtcd(c.AdoptManifest); c.AdoptManifest != "" && err != nil {
			remark(cmd, "warning: %v; run this on the master, so that the member's data and certificates are mounted too", err)
		}
		program, _ := os.Executable()
		a := manifest.Agent{
			Cluster: cmp.Or(*name, strings.Trim(fmt.Sprintf("%.40s", notInName.ReplaceAllString(strings.ToLower(path.Base(c.Store)), "-")), "-"), "main"),
			Program: cmp.Or(stringFlag(cmd, "program"), program), Image: cmp.Or(stringFlag(cmd, "image"), "etcd-pilot:"+strings.ReplaceAll(ownVersion(), "+", "-")),
			Args: spelledOut(flags), DataDir: c.DataDir, HTTPPort: c.HTTPPort, Paths: hostPaths(c),
		}
		if c.Address != "auto" {
			a.Address = c.Address
		}
		if region := os.Getenv("AWS_REGION"); region != "" && strings.HasPrefix(c.Store, "s3:") {
			a.Env = []string{"AWS_REGION=" + region}
		} else if strings.HasPrefix(c.Store, "s3:") {
			remark(cmd, "warning: AWS_REGION is not set here, so the agent must get its region some other way")
		}
		return write(a, cmd.OutOrStdout())
	})
	return cmd
}

// spelledOut writes each flag that was given as one word.
func spelledOut(flags *pflag.FlagSet) (args []string) {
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
	paths := []manifest.Path{{Path: c.DataDir, Written: true}, {Path: c.PKIDir}, {Path: c.AgeIdentity, File: true}, {Path: "/etc/hosts", File: true}}
	if c.DNSSuffix != "" {
		paths = append(paths, manifest.Path{Path: c.HostsFile, File: true, Written: true})
	}
	for _, dir := range c.EtcdDirs {
		paths = append(paths, manifest.Path{Path: dir, Optional: true})
	}
	if u, err := url.Parse(c.Store); err == nil && u.Scheme == "file" {
		paths = append(paths, manifest.Path{Path: u.Path, Written: true})
	}
	return slices.DeleteFunc(append(paths, kubernetesPaths(c)...), func(p manifest.Path) bool { return p.Path == "" })
}

// kubernetesPaths are the manifests that an agent edits or retires, and what they refer to, as far as they can be read here.
func kubernetesPaths(c agent.Config) []manifest.Path {
	paths := []manifest.Path{{Path: c.AdoptDataDir, Written: true, Optional: true}}
	beside := func(written bool, files ...string) {
		for _, file := range files {
			if target, err := filepath.EvalSymlinks(file); err == nil && file != "" {
				paths = append(paths, manifest.Path{Path: filepath.Dir(target), Written: written})
			}
			if file != "" {
				paths = append(paths, manifest.Path{Path: filepath.Dir(file), Written: written})
			}
		}
	}
	beside(true, c.AdoptManifest, c.APIServerManifest)
	if pod, err := kube.ReadEtcd(c.AdoptManifest); err == nil {
		paths = append(paths, manifest.Path{Path: pod.Flags["data-dir"], Written: true, Optional: true})
		for name, value := range pod.Flags {
			if strings.HasSuffix(name, "-file") {
				beside(false, value)
			}
		}
	}
	if pod, err := kube.ReadAPIServer(c.APIServerManifest, nil); err == nil {
		beside(false, pod.CA, pod.Cert, pod.Key)
	}
	return paths
}
