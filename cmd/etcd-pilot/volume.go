package main

import (
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcd-pilot/etcd-pilot/internal/volume"
)

// volumeFlags are the same for the agent and for mount-volume, so that one environment file serves both.
func volumeFlags(f *pflag.FlagSet, tags *[]string, nameTag, namePrefix *string) {
	f.StringArrayVar(tags, "volume-tag", nil, "KEY or KEY=VALUE, which the EBS volume of every member has; repeatable")
	f.StringVar(nameTag, "volume-name-tag", "",
		"the tag whose value, up to any slash, names a volume's member (default: the volume's ID names it)")
	f.StringVar(namePrefix, "volume-name-prefix", "", "goes before that value in the member's name")
}

func mountVolumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mount-volume", Short: "Attach a tagged EBS volume, format it if it is blank, and mount it for the agent", Args: cobra.NoArgs,
		Example: "  etcd-pilot mount-volume --data-dir /mnt/etcd --volume-tag etcd-cluster=main --volume-name-tag etcd-member",
	}
	var selector volume.Selector
	volumeFlags(cmd.Flags(), &selector.Tags, &selector.NameTag, &selector.NamePrefix)
	dataDir := cmd.Flags().String("data-dir", "", "where to mount it; required")
	cmd.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		if err := selector.Check(); err != nil {
			return usageError{err}
		}
		if !filepath.IsAbs(*dataDir) {
			return usagef("--data-dir is required: the absolute path at which to mount the volume")
		}
		ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		instance, err := volume.ThisInstance(ctx)
		if err != nil {
			return err
		}
		if _, err := instance.List(ctx, selector); err != nil && volume.Root("").CheckMounted(*dataDir) == nil {
			log.Warn("going on with the volume that is still mounted, since EC2 does not answer: " + err.Error())
			return nil
		}
		v, err := instance.Claim(ctx, selector, log)
		if err != nil {
			return err
		}
		if err := v.Mount(ctx, "", filepath.Clean(*dataDir), log); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s, the volume of %s, is mounted at %s\n", v.ID, v.Member, *dataDir)
		return err
	})
	return cmd
}
