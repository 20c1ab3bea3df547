package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/etcd-pilot/etcd-pilot/internal/kube/kops"
)

// standInIfAsked does the work of one of the programs in kops' etcd-manager pod, if this process has its name, and then does not return.
func standInIfAsked() {
	var status int
	var err error
	switch args := os.Args[1:]; filepath.Base(os.Args[0]) {
	case "etcd-manager":
		err = becomeAgent(args)
	case "go-runner":
		status, err = runLogged(kops.ParseGoRunner(args))
	case "sh":
		status, err = runLogged(kops.ParseShell(args))
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "etcd-pilot:", err)
		status = 1
	}
	if _, misuse := errors.AsType[usageError](err); misuse {
		status = 2
	}
	os.Exit(status)
}

func runLogged(command kops.Logged, parseErr error) (status int, err error) {
	if parseErr != nil {
		return 0, usageError{parseErr}
	}
	return command.Run(os.Stdout)
}

// becomeAgent replaces this process with the agent that does what etcd-manager would with these arguments.
func becomeAgent(args []string) error {
	options, err := kops.ParseFlags(args)
	if err != nil {
		return usageError{err}
	}
	if options.EnvFile != "" {
		if err := kops.LoadEnvFile(options.EnvFile); err != nil {
			return err
		}
	}
	// kops has no field for flags, so ETCD_PILOT_* variables come last: they replace a value, and add to a list.
	own := pflag.NewFlagSet("agent", pflag.ContinueOnError)
	agentFlags(own)
	if err := readEnvironment(own); err != nil {
		return usageError{err}
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	log.Info("etcd-pilot " + ownVersion() + " stands in for etcd-manager")
	translated, err := options.Prepare(context.Background(), log)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(program, slices.Concat([]string{"etcd-pilot", "agent"}, translated, flagArgs(own)), os.Environ())
}
