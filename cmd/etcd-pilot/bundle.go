package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/operator/bundle"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

func supportBundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "support-bundle", Short: "Collect what a bug report needs, without secrets or the values of keys", Args: cobra.NoArgs,
		Example: "  etcd-pilot support-bundle --out support.tar.gz --agent 10.0.1.11:3986 --log etcd-a.log",
	}
	out := required(cmd, "out", "the .tar.gz file to write")
	agents := cmd.Flags().StringArray("agent", nil, "also take the status and metrics of the agent at HOST:PORT; repeatable")
	logs := cmd.Flags().StringArray("log", nil, "also take the agent's own lines from this log file; repeatable")
	cmd.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		if *out == "" {
			return usagef("--out needs the name of a file, such as support.tar.gz")
		} else if info, err := os.Lstat(*out); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file: give --out the name of one, such as support.tar.gz", *out)
		}
		b, err := collectBundle(cmd, *agents, *logs)
		if err != nil {
			return err
		}
		if err := disk.Write(*out, b.Write); err != nil {
			return fmt.Errorf("write %s: %w", *out, disk.Cause(err))
		}
		for _, missing := range b.Missing {
			remark(cmd, "left out %s", missing)
		}
		say(cmd, "wrote %s, with %s", *out, cluster.List(b.Names()))
		remark(cmd, "it names your masters, addresses, store and users: look through it before you publish it")
		return nil
	})
	return cmd
}

// collectBundle goes on without a store or an agent that does not answer, since that is when a bundle is needed.
func collectBundle(cmd *cobra.Command, addresses, logs []string) (*bundle.Bundle, error) {
	ctx, b, url := cmd.Context(), &bundle.Bundle{}, stringFlag(cmd, "store")
	if url == "" && len(addresses)+len(logs) == 0 {
		return nil, usagef("there is nothing to collect: give --store, --agent or --log")
	}
	b.AddJSON("about.json", map[string]string{
		"version": ownVersion(), "etcd": etcd.LinkedVersion.String(), "go": runtime.Version(),
		"platform": runtime.GOOS + "/" + runtime.GOARCH, "time": cluster.Stamp(time.Now()),
	}, nil)
	var failures []error
	if url != "" {
		s, err := store.Open(ctx, url)
		if err != nil {
			return nil, err
		}
		failures = append(failures, b.AddStore(ctx, operator.Operator{Store: s}))
	}
	for _, address := range addresses {
		a, err := parseAgent(address)
		if err != nil {
			return nil, err
		}
		failures = append(failures, b.AddAgent(ctx, a))
	}
	for _, path := range logs {
		if err := addLog(b, path); err != nil {
			return nil, fmt.Errorf("--log: %w", err)
		}
	}
	if len(b.Names()) == 1 {
		return nil, fmt.Errorf("nothing could be collected: %w", errors.Join(failures...))
	}
	return b, ctx.Err()
}

func addLog(b *bundle.Bundle, path string) error {
	log, err := os.Open(path)
	if err != nil {
		return err
	}
	defer log.Close()
	return b.AddLog(path, log)
}
