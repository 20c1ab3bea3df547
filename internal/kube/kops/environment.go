package kops

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/kube"
	"github.com/etcd-pilot/etcd-pilot/internal/support/amazon"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
	"github.com/etcd-pilot/etcd-pilot/internal/support/text"
)

// environment holds environment variables by name.
type environment map[string]string

func environmentOf(pairs []string) environment {
	env := environment{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// assignment matches NAME=VALUE as people write it for a shell: perhaps with "export", quotes and a comment.
var assignment = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_]\w*)\s*=(?:\s*"([^"]*)"|\s*'([^']*)'|(.*?))(?:\s+#.*)?$`)

// LoadEnvFile sets the variables in a file of NAME=VALUE lines.
func LoadEnvFile(path string) error {
	raw, err := disk.ReadSmall(path)
	if err != nil {
		return fmt.Errorf("--env-file: %w", err)
	}
	env, err := parseEnvFile(raw)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return env.export()
}

func parseEnvFile(raw []byte) (environment, error) {
	env := environment{}
	for i, line := range strings.Split(text.Decode(raw), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		parts := assignment.FindStringSubmatch(line)
		if parts == nil || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not NAME=VALUE", i+1) // it is not quoted, since it may hold a secret
		}
		env[parts[1]] = cmp.Or(parts[2], parts[3], strings.TrimSpace(parts[4]))
	}
	return env, nil
}

// forS3 returns the AWS SDK's variables for a store that kops' S3_* variables put elsewhere than on AWS.
func (env environment) forS3() environment {
	endpoint := env["S3_ENDPOINT"]
	if endpoint == "" {
		return nil
	}
	if !strings.Contains(endpoint, "://") {
		endpoint = "https://" + endpoint
	}
	sdk := environment{
		"AWS_ENDPOINT_URL_S3": endpoint, "AWS_REGION": cmp.Or(env["S3_REGION"], amazon.DefaultRegion),
		"AWS_REQUEST_CHECKSUM_CALCULATION": cmp.Or(env["AWS_REQUEST_CHECKSUM_CALCULATION"], "when_required"),
	}
	if id := env["S3_ACCESS_KEY_ID"]; id != "" {
		sdk["AWS_ACCESS_KEY_ID"], sdk["AWS_SECRET_ACCESS_KEY"], sdk["AWS_SESSION_TOKEN"] = id, env["S3_SECRET_ACCESS_KEY"], ""
	}
	return sdk
}

// notForEtcd matches etcd-manager's variables and the agent's own, and secrets, which must not reach a command line.
var notForEtcd = regexp.MustCompile(`^ETCD_(MANAGER|PILOT)_|PASSWORD|SECRET`)

// etcdFlags returns an agent flag for each ETCD_* variable.
func (env environment) etcdFlags() (args []string, err error) {
	for _, variable := range slices.Sorted(maps.Keys(env)) {
		name, isEtcds := kube.EtcdFlagName(variable)
		value := strings.TrimSpace(env[variable])
		if !isEtcds || notForEtcd.MatchString(variable) || value == "" {
			continue
		}
		if variable == "ETCD_LISTEN_CLIENT_URLS" {
			continue // Options.listenURLs passes it on.
		}
		f, err := etcd.ParseFlag(name + "=" + value)
		if err != nil {
			return nil, fmt.Errorf("remove %s from manager.env in the cluster spec: %w", cluster.Plain(variable), err)
		}
		args = append(args, "--etcd-flag="+f.Name+"="+f.Value)
	}
	return args, nil
}

const day, year = 24 * time.Hour, 365 * 24 * time.Hour

// duration reads a variable in Go's syntax, or as a whole number of days or years.
func (env environment) duration(name string, initial time.Duration) (time.Duration, error) {
	const mostYears = 200
	value := strings.TrimSpace(env[name])
	if value == "" {
		return initial, nil
	}
	d, err := time.ParseDuration(value)
	if unit, has := map[byte]time.Duration{'d': day, 'y': year}[value[len(value)-1]]; has {
		var n uint64
		n, err = strconv.ParseUint(value[:len(value)-1], 10, 64)
		d = time.Duration(min(n, uint64(mostYears*year/unit))) * unit
	}
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s is %s: write a time such as 36h, 90d or 2y", name, cluster.Quote(value))
	}
	return d, nil
}

// export sets the variables in this process.
func (env environment) export() error {
	for name, value := range env {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}
