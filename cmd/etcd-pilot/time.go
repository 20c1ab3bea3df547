package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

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
