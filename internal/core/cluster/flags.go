package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	flagName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	// managedFlag matches the flags that decide a member's identity, directories, addresses or certificates.
	managedFlag = regexp.MustCompile(`^(name|data-dir|wal-dir|config-file|force-new-cluster.*|proxy.*|discovery.*|version|help|h|` +
		`initial-(cluster.*|advertise-peer-urls)|(listen-(client|peer)|advertise-client)-urls|` +
		`(peer-)?(cert-file|key-file|(trusted-)?ca-file|client-cert-auth|auto-tls|client-(cert|key)-file))$`)
	// mastersFlag matches those that an agent must know as it starts, and those that have etcd write a file.
	mastersFlag = regexp.MustCompile(`^(experimental-)?(listen-client-http-urls|cipher-suites|` +
		`.*-cert-allowed-.*|log-outputs?|log-rotation.*)$`)
)

// ParseFlag reads NAME=VALUE, with or without leading dashes.
func ParseFlag(text string) (Flag, error) {
	name, value, ok := strings.Cut(strings.TrimLeft(strings.TrimSpace(text), "-"), "=")
	switch {
	case !ok || !flagName.MatchString(name) || strings.ContainsRune(value, 0):
		return Flag{}, fmt.Errorf("%s is not NAME=VALUE: write an etcd flag such as quota-backend-bytes=4294967296", Quote(name))
	case name == "wal-dir":
		return Flag{}, errors.New("etcd's --wal-dir is set by the agent: give the agent its own --wal-dir")
	case name == "listen-client-urls":
		return Flag{}, errors.New("etcd's --listen-client-urls is set by the agent: give the agent --listen-client-url for each")
	case managedFlag.MatchString(name):
		return Flag{}, fmt.Errorf("etcd's --%s is set by the agent: leave it out", name)
	}
	return Flag{name, value}, nil
}

// FlagSet is the flags that the settings give every member: a line NAME=VALUE for each, in order of name.
type FlagSet string

// Flags lists them.
func (s FlagSet) Flags() (flags []Flag) {
	for line := range strings.Lines(string(s)) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		flags = append(flags, Flag{name, value})
	}
	return flags
}

// With adds a flag, unless it is one that the settings cannot give.
func (s FlagSet) With(f Flag) (FlagSet, error) {
	switch {
	case mastersFlag.MatchString(f.Name):
		return s, fmt.Errorf("etcd's --%s cannot be set for the whole cluster: give it to each agent as --etcd-flag", f.Name)
	case strings.Contains(f.Value, "\n"):
		return s, fmt.Errorf("the value of %s has more than one line: write it on one", f.Name)
	case slices.ContainsFunc(s.Flags(), func(other Flag) bool { return other.Name == f.Name }):
		return s, fmt.Errorf("%s is set twice: remove one", f.Name)
	}
	lines := append(slices.Collect(strings.Lines(string(s))), f.Name+"="+f.Value+"\n")
	slices.Sort(lines)
	return FlagSet(strings.Join(lines, "")), nil
}

// Value returns the value of a flag, or "" if it is not set.
func (s FlagSet) Value(name string) string {
	for _, f := range s.Flags() {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// FlagFailure is a set of flags with which a member did not start.
type FlagFailure struct {
	Flags  FlagSet `json:"flags"`
	Reason string  `json:"reason"`
}
