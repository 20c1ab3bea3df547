package etcd

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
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

// ParseFlag reads one of an agent's own --etcd-flag.
func ParseFlag(text string) (Flag, error) {
	f, err := cluster.ParseFlag(text)
	if err == nil {
		_, err = HTTPEndpoints([]Flag{Flag(f)})
	}
	return Flag(f), err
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
	if exit, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || !exit.Exited()) {
		return false, fmt.Errorf("etcd %s could not be asked whether it has --%s: %w", b.Version, f.Name, err)
	}
	if err != nil && !strings.Contains(out, "flag provided but not defined") {
		return false, fmt.Errorf("etcd %s refuses the value of --%s (%w): correct it in --etcd-flag, or in the settings' etcdFlags",
			b.Version, f.Name, err)
	}
	knownFlags.Store(flagQuestion{b, f}, err == nil)
	return err == nil, nil
}
