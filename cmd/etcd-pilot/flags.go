package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

func stringFlag(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name)
	return value
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// optionalVersion reads a --version flag, which is zero if it was not given.
func optionalVersion(cmd *cobra.Command) (cluster.Version, error) {
	if !cmd.Flags().Changed("version") {
		return cluster.Version{}, nil
	}
	return control.ParseVersion(stringFlag(cmd, "version"))
}

// envName returns the environment variable that sets a flag.
func envName(flag string) string {
	return "ETCD_PILOT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// nextEtcdFlag finds where one NAME=VALUE ends and the next begins; a value may hold commas of its own.
var nextEtcdFlag = regexp.MustCompile(`[,\s]+(-{0,2}[a-z][a-z0-9-]*=)`)

// readEnvironment sets each flag that is not on the command line from its environment variable.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		values := []string{strings.TrimSpace(os.Getenv(envName(f.Name)))}
		switch {
		case f.Changed || values[0] == "" || f.Name == "help":
			return
		case f.Name == "etcd-flag":
			values = strings.Split(nextEtcdFlag.ReplaceAllString(values[0], "\x00$1"), "\x00")
		case f.Name == "listen-client-url" || f.Name == "cert-name":
			values = etcd.List(values[0])
		case f.Name == "volume-tag":
			values = strings.Split(values[0], ",")
		case f.Name == "etcd-dir":
			values = strings.FieldsFunc(values[0], func(r rune) bool { return r == ',' || r == ':' })
		}
		for _, value := range values {
			if setErr := flags.Set(f.Name, strings.TrimSpace(value)); setErr != nil {
				err = fmt.Errorf("%s: %w", envName(f.Name), setErr)
			}
		}
	})
	return err
}

// oneArgument requires exactly one argument. Its error names the argument, and shows the command's example.
func oneArgument(cmd *cobra.Command, args []string) error {
	if _, what, _ := strings.Cut(cmd.Use, " "); len(args) != 1 {
		return fmt.Errorf("%s takes one %s, as in: %s", cmd.Name(), what, strings.TrimSpace(cmd.Example))
	}
	return nil
}

func required(cmd *cobra.Command, name, usage string) *string {
	value := cmd.Flags().String(name, "", usage)
	_ = cmd.MarkFlagRequired(name)
	return value
}

// timeForms ends the help of a flag that takes a time.
const timeForms = ": RFC 3339, or an age such as 10m"

// timeFlag reads a string flag that takes a time. It returns the zero time if the flag was not given and has no default.
func timeFlag(cmd *cobra.Command, name string) (time.Time, error) {
	typed := stringFlag(cmd, name)
	if typed == "" && !cmd.Flags().Changed(name) {
		return time.Time{}, nil
	}
	t, err := text.Time(typed, time.Now())
	if err != nil {
		return t, usagef("--%s %s %w", name, cluster.Quote(typed), err)
	}
	return t, nil
}

// timeRange reads two time flags, of which either may be left out.
func timeRange(cmd *cobra.Command, first, second string) (from, to time.Time, err error) {
	if to, err = timeFlag(cmd, second); err != nil {
		return from, to, err
	}
	if from, err = timeFlag(cmd, first); err != nil {
		return from, to, err
	}
	if !to.IsZero() && to.Before(from) && stringFlag(cmd, first) != stringFlag(cmd, second) {
		err = usagef("--%s (%s) is before --%s (%s): give an earlier --%[3]s", second, cluster.Stamp(to), first, cluster.Stamp(from))
	}
	return from, to, err
}
