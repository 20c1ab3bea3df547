package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/manifest"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

// etcdImage is where etcd's release notes say that each release's image is.
const etcdImage = "quay.io/coreos/etcd:v"

func ejectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "eject", Short: "Hand the members back to plain etcd, and write each one's static pod, unit and command line", Args: cobra.NoArgs,
		Example: "  etcd-pilot eject --out plain",
	}
	out := cmd.Flags().String("out", ".", "the directory for NAME.yaml, NAME.service and NAME.args")
	name := cmd.Flags().String("cluster", "main", "the cluster's short name, for the pod and the unit")
	image := cmd.Flags().String("etcd-image", "", "the pod's image, if not etcd's own for the member's version")
	w, yes := timeoutFlag(cmd), yesFlag(cmd)
	cmd.RunE = onCluster(func(cmd *cobra.Command, o operator.Operator, _ []string) error {
		if err := manifest.PlainEtcd(*name, *image, cluster.PlainEtcd{}).StaticPod(io.Discard); err != nil {
			return usageError{err}
		}
		if err := cmp.Or(disk.MkdirAll(*out), disk.Writable(*out)); err != nil {
			return fmt.Errorf("nothing can be written to %s (%w): choose another --out", *out, disk.Cause(err))
		}
		err := confirmOnTerminal(cmd, *yes, "The agents stop repairing and changing the cluster. Backups end when the last of them is stopped.")
		if err != nil {
			return err
		}
		ctx, done := w.showProgress(cmd, &o)
		members, err := o.Eject(ctx)
		done()
		if err != nil {
			return err
		}
		for _, member := range slices.Sorted(maps.Keys(members)) {
			e, path := members[member], filepath.Join(*out, string(member))
			plain := manifest.PlainEtcd(*name, cmp.Or(*image, etcdImage+e.Version.String()), e)
			if err := cmp.Or(disk.Write(path+".yaml", plain.StaticPod), disk.Write(path+".service", plain.Systemd),
				disk.Write(path+".args", plain.CommandLine)); err != nil {
				return fmt.Errorf("the cluster is ejected, but %s's files were not written: %w; run the command again", member, err)
			}
			expiry := either(e.CertificatesExpire.IsZero(), "", "; its certificates expire at "+cluster.Stamp(e.CertificatesExpire))
			say(cmd, "%s: etcd %s, in %s.yaml, .service and .args%s", member, e.Version, path, expiry)
		}
		say(cmd, "%s", ejectSteps)
		return nil
	})
	return cmd
}

const ejectSteps = `The members still serve under their agents. On one master at a time:
  1. Stop its agent for good: disable the unit, or take the pod out of kubelet's folder.
  2. Start etcd from its unit or its pod.
  3. Go on when "etcdctl endpoint health --cluster" shows every member healthy.
After that, backups, certificates and the members' names are yours to keep up. To stay instead, run "etcd-pilot resume".`
