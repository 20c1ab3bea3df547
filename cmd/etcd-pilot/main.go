// Command etcd-pilot runs etcd on a Kubernetes master, and is the operator's tool for the cluster.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/operator"
	"github.com/etcd-pilot/etcd-pilot/internal/store"
	"github.com/etcd-pilot/etcd-pilot/pkg/agent"
)

// release is set by the linker in "make dist".
var release string

func main() {
	agent.RunEtcdIfAsked()
	standInIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// failure is an error in a command's work, and gives exit status 1. Any other error is about usage, and gives 2.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// usageError is a mistake in the command line that the command finds itself, after cobra has accepted it.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// runE wraps a command's work so that its errors, except those of usage, become failures.
func runE(work func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := work(cmd, args)
		if _, misuse := errors.AsType[usageError](err); err == nil || misuse || errors.Is(err, store.ErrBadURL) {
			return err
		}
		return failure{err}
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ended := errors.AsType[agentEnded](err); ended {
		return int(status)
	}
	fmt.Fprintln(stderr, "etcd-pilot:", strings.TrimSpace(err.Error()))
	if _, failed := errors.AsType[failure](err); failed {
		return 1
	}
	fmt.Fprintf(stderr, "See \"%s --help\".\n", cmd.CommandPath())
	return 2
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "etcd-pilot",
		Short: "Run etcd on Kubernetes masters, and change its version safely",
		Long: "etcd-pilot runs etcd on each master, backs it up to a store, and changes its version without losing a write.\n\n" +
			"Every flag can also be set in the environment: --data-dir is ETCD_PILOT_DATA_DIR. The flag takes precedence.\n" +
			"Exit status: 0 done, 1 failed or refused, 2 wrong usage.",
		Example: `  export ETCD_PILOT_STORE=s3://my-bucket/etcd/main
  etcd-pilot init --members 3 --version 3.5.36
  etcd-pilot agent --data-dir /mnt/etcd --pki-dir /etc/etcd-pilot/pki    # on each master
  etcd-pilot set-version 3.6.17`,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd.Flags()) },
	}
	root.PersistentFlags().String("store", "", "the cluster's store: s3://bucket/prefix, gs://bucket/prefix, "+
		"azureblob://account/container/prefix or file:///dir")
	root.PersistentFlags().String("age-identity", "", "a file with the private key for reading encrypted backups")
	root.PersistentFlags().String("asked-by", "", "the name that history shows for this command (default: USER@HOST)")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Set up", []*cobra.Command{
			initCommand(), lifecycleCommand(), pkiCommand(), tlsCommand(), manifestCommand(), mountVolumeCommand(), agentCommand(),
		}},
		{"Inspect", []*cobra.Command{statusCommand(), waitCommand(), planCommand(), historyCommand(), supportBundleCommand()}},
		{"Change", append([]*cobra.Command{setVersionCommand(), setMembersCommand(), memberCommand()}, simpleRequests()...)},
		{"Back up and restore", []*cobra.Command{
			backupCommand(), restoreCommand(), rollbackCommand(), recoverCommand(), acceptCommand(),
		}},
		{"Undo", []*cobra.Command{logCommand(), diffCommand(), undeleteCommand(), usageCommand()}},
		{"Leave etcd-pilot", []*cobra.Command{ejectCommand()}},
		{"Leave the v2 API", []*cobra.Command{calicoCommand(), v2Command()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand())
	root.Version = ownVersion()
	return root
}

// parentCommand makes a command that only holds subcommands.
func parentCommand(use, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	var names []string
	for _, sub := range subcommands {
		cmd.AddCommand(sub)
		names = append(names, sub.Name())
		cmd.Example = strings.TrimPrefix(cmd.Example+"\n"+sub.Example, "\n")
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		return usagef("%s needs one of: %s", use, strings.Join(names, ", "))
	}
	return cmd
}

func ownVersion() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return cmp.Or(release, "dev")
}

type versionInfo struct {
	Etcd    cluster.Version `json:"etcd"`
	Go      string          `json:"go"`
	Version string          `json:"version"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version of this program, and of the etcd built into it", Args: cobra.NoArgs,
		Example: "  etcd-pilot version",
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = runE(func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return printJSON(cmd, versionInfo{Etcd: etcd.LinkedVersion, Go: runtime.Version(), Version: ownVersion()})
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "etcd-pilot %s, with etcd %s, built with %s\n",
			ownVersion(), etcd.LinkedVersion, runtime.Version())
		return err
	})
	return cmd
}

// onCluster is runE for a command that works on the cluster in --store.
func onCluster(work func(cmd *cobra.Command, o operator.Operator, args []string) error) func(*cobra.Command, []string) error {
	return runE(func(cmd *cobra.Command, args []string) error {
		if stringFlag(cmd, "store") == "" {
			return usagef("--store is required: s3://bucket/prefix or file:///dir, or set %s", envName("store"))
		}
		s, err := store.Open(cmd.Context(), stringFlag(cmd, "store"))
		if err != nil {
			return err
		}
		return work(cmd, operator.Operator{Store: s, Asker: cmp.Or(stringFlag(cmd, "asked-by"), operator.LocalUser())}, args)
	})
}
