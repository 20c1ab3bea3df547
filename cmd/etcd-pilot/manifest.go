package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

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
		c, flags, err := parseAgentArgs(cmd, args)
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

// parseAgentArgs reads the agent's flags that follow "--". Unless they say otherwise, the agent gets this command's
// --store and --age-identity, and --listen-localhost.
func parseAgentArgs(cmd *cobra.Command, args []string) (c agent.Config, flags *pflag.FlagSet, err error) {
	flags = pflag.NewFlagSet("agent", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.String("store", "", "")
	flags.String("age-identity", "", "")
	config := agentFlags(flags)
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return c, nil, usagef("after -- come only the agent's flags: %s", cmp.Or(strings.Join(flags.Args(), " "), fmt.Sprint(err)))
	}
	for name, value := range map[string]string{
		"listen-localhost": "true", "store": stringFlag(cmd, "store"), "age-identity": stringFlag(cmd, "age-identity"),
	} {
		if !flags.Changed(name) && value != "" {
			_ = flags.Set(name, value)
		}
	}
	c, err = config()
	return c, flags, err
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
