package main

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

var namespacePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// scopeFlags declares --namespace and --prefix. The function that it returns reads them.
func scopeFlags(cmd *cobra.Command) func() (cluster.Scope, error) {
	const maxPrefixBytes = 1024
	namespace := cmd.Flags().StringP("namespace", "n", "", "only this Kubernetes namespace: its objects, and the Namespace itself")
	prefix := cmd.Flags().String("prefix", "", "only the keys that begin with this; end it with a slash for a directory")
	return func() (cluster.Scope, error) {
		s := cluster.Scope{Namespace: strings.TrimSpace(*namespace), Prefix: *prefix}
		switch {
		case cmd.Flags().Changed("namespace") && !namespacePattern.MatchString(s.Namespace):
			return s, usagef("--namespace %s is not the name of a namespace, which has up to 63 small letters, digits and dashes",
				cluster.Quote(*namespace))
		case cmd.Flags().Changed("prefix") && (s.Prefix == "" || len(s.Prefix) > maxPrefixBytes || !utf8.ValidString(s.Prefix)):
			return s, usagef("--prefix %s is not 1 to %d bytes of UTF-8, such as /registry/secrets/shop/", cluster.Quote(s.Prefix), maxPrefixBytes)
		}
		return s, nil
	}
}
