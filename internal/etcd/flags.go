package etcd

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// Flag is one of the operator's own flags for etcd.
type Flag cluster.Flag

// HTTPFlag moves etcd's HTTP API to URLs of its own, and leaves only gRPC on the client port.
const HTTPFlag = "listen-client-http-urls"

func (f Flag) String() string { return "--" + f.Name + "=" + f.Value }

var (
	flagName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	// managedFlag matches the flags that decide a member's identity, directories, addresses or certificates.
	managedFlag = regexp.MustCompile(`^(name|data-dir|wal-dir|config-file|force-new-cluster.*|proxy.*|discovery.*|version|help|h|` +
		`initial-(cluster.*|advertise-peer-urls)|(listen-(client|peer)|advertise-client)-urls|` +
		`(peer-)?(cert-file|key-file|(trusted-)?ca-file|client-cert-auth|auto-tls|client-(cert|key)-file))$`)
)

// ParseFlag reads NAME=VALUE, with or without leading dashes.
func ParseFlag(text string) (Flag, error) {
	name, value, ok := strings.Cut(strings.TrimLeft(strings.TrimSpace(text), "-"), "=")
	switch {
	case !ok || !flagName.MatchString(name) || strings.ContainsRune(value, 0):
		return Flag{}, fmt.Errorf("%s is not NAME=VALUE: write an etcd flag such as quota-backend-bytes=4294967296",
			cluster.Quote(name))
	case name == "wal-dir":
		return Flag{}, errors.New("etcd's --wal-dir is set by the agent: give the agent its own --wal-dir")
	case name == "listen-client-urls":
		return Flag{}, errors.New("etcd's --listen-client-urls is set by the agent: give the agent --listen-client-url for each")
	case managedFlag.MatchString(name):
		return Flag{}, fmt.Errorf("etcd's --%s is set by the agent: leave it out", name)
	}
	f := Flag{name, value}
	if _, err := HTTPEndpoints([]Flag{f}); err != nil {
		return Flag{}, err
	}
	return f, nil
}

// Value returns the value of the last flag with that name, which is the one that etcd uses.
func Value(flags []Flag, name string) string {
	for _, f := range slices.Backward(flags) {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// List splits a flag's value at its commas.
func List(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// HTTPEndpoints returns the endpoints that [HTTPFlag] lists.
func HTTPEndpoints(flags []Flag) (endpoints []cluster.Endpoint, err error) {
	for _, url := range List(Value(flags, HTTPFlag)) {
		e, err := cluster.ParseEndpoint(url)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", HTTPFlag, err)
		}
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}

// WithoutPorts leaves out the flags that open ports of their own, which two generations cannot share.
func WithoutPorts(flags []Flag) []Flag {
	return slices.DeleteFunc(slices.Clone(flags), func(f Flag) bool { return strings.HasPrefix(f.Name, "listen-") })
}

// Limits returns what a v3 member started with these flags accepts.
func Limits(flags []Flag) cluster.Limits {
	limits := cluster.DefaultLimits
	for _, f := range flags {
		switch n, _ := strconv.ParseInt(f.Value, 0, 64); {
		case f.Name == "max-request-bytes" && n > 0:
			limits.RequestBytes = n
		case f.Name == "quota-backend-bytes" && n > 0:
			limits.QuotaBytes = n
		case f.Name == "quota-backend-bytes" && n < 0: // no quota
			limits.QuotaBytes = 1 << 50
		}
	}
	return limits
}

// CheckFlags finds a value that b would refuse to start with.
func (b Binary) CheckFlags(ctx context.Context, flags []Flag) error {
	_, _, err := Config{Flags: flags}.args(ctx, b)
	return err
}

// Has reports whether b has a flag, under any of its names.
func (b Binary) Has(ctx context.Context, f Flag) bool {
	_, known, err := b.resolve(ctx, f)
	return known || err != nil
}

// resolve finds the name under which b knows f. A flag loses its "experimental-" prefix when it becomes stable.
func (b Binary) resolve(ctx context.Context, f Flag) (Flag, bool, error) {
	bare := strings.TrimPrefix(f.Name, "experimental-")
	spellings := []Flag{f, {bare, f.Value}, {"experimental-" + bare, f.Value}}
	if gate, ok := featureGates[bare]; ok {
		spellings = append(spellings, Flag{"feature-gates", gate + "=" + f.Value})
	}
	for _, spelling := range spellings {
		if known, err := b.knows(ctx, spelling); known || err != nil {
			return spelling, known, err
		}
	}
	return f, false, nil
}

// featureGates are the flags that 3.6 turned into gates.
var featureGates = map[string]string{
	"initial-corrupt-check":      "InitialCorruptCheck",
	"compact-hash-check-enabled": "CompactHashCheck",
}

type flagQuestion struct {
	binary Binary
	flag   Flag
}

// knownFlags caches whether a binary has a flag. Each answer costs a process, and never changes.
var knownFlags sync.Map

func (b Binary) knows(ctx context.Context, f Flag) (bool, error) {
	if known, ok := knownFlags.Load(flagQuestion{b, f}); ok {
		return known.(bool), nil
	}
	out, err := b.ask(ctx, f.String())
	if err != nil && !strings.Contains(out, "flag provided but not defined") {
		return false, fmt.Errorf("etcd %s refuses the value of --%s (%w): correct --etcd-flag", b.Version, f.Name, err)
	}
	knownFlags.Store(flagQuestion{b, f}, err == nil)
	return err == nil, nil
}
