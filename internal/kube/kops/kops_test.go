package kops

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// mainFlags are what kops passes for its main cluster on AWS.
const mainFlags = `--backup-store=s3://b/c.example.com/backups/etcd/main --client-urls=https://__name__:4001 --cluster-name=etcd
	--containerized=true --dns-suffix=.internal.c.example.com --grpc-port=3996 --peer-urls=https://__name__:2380
	--quarantine-client-urls=https://__name__:3994 --v=6 --volume-name-tag=k8s.io/etcd/main --volume-provider=aws
	--volume-tag=k8s.io/etcd/main --volume-tag=k8s.io/role/control-plane=1 --volume-tag=kubernetes.io/cluster/c.example.com=owned `

// translate returns the agent's flags and the settings, a line for each.
func translate(flags, variables string) (string, error) {
	o, err := ParseFlags(strings.Fields(flags))
	if err != nil {
		return "", err
	}
	env := environmentOf(strings.Fields(variables))
	args, err := o.agentFlags(member{"/mnt/v", "etcd-a", "10.0.0.5"}, env)
	if err != nil {
		return "", err
	}
	settings, err := o.settings(env)
	return "\n" + strings.Join(append(args, settings...), "\n") + "\n", err
}

func TestTranslation(t *testing.T) {
	for _, c := range []struct {
		name, flags, variables string
		has, lacks             []string
	}{
		{name: "defaults", lacks: []string{"--plain-http", "--peer-by", "--etcd-flag", "--cert-name"}, has: []string{
			"--client-port=4001", "--peer-port=2380", "--standby-client-port=3994", "--standby-peer-port=3971", "--gossip-port=3996",
			"--http-port=3981", "--listen-client-url=https://0.0.0.0:4001", "--volume-name-prefix=etcd-", "--cert-lifetime=17520h0m0s",
			"backupInterval: 15m0s", "retention: {hourly: 168h0m0s, daily: 17520h0m0s}",
		}},
		{
			name: "cilium", flags: "--client-urls=https://api.internal.c.example.com:4003",
			has: []string{"--cert-name=api.internal.c.example.com", "--client-port=4003"},
		},
		{
			name: "plain HTTP keeps gossip encrypted", flags: "--etcd-insecure=true", lacks: []string{"--insecure"},
			has: []string{"--plain-http", "--pki-dir=/etc/kubernetes/pki/etcd-manager", "--listen-client-url=http://0.0.0.0:4001"},
		},
		{name: "insecure", flags: "-etcd-insecure -insecure", has: []string{"--insecure"}, lacks: []string{"--pki-dir"}},
		{
			name: "flags that are seldom passed", flags: "--backup-interval=1h0m0s --discovery-poll-interval=1m0s --logtostderr " +
				"--etcd-manager-metrics-port=9100 --listen-metrics-urls=http://__address__:8081 --etcd-address=:: --peer-urls=https://__address__:2380",
			has: []string{
				"backupInterval: 1h0m0s", "--http-port=9100", "--etcd-flag=listen-metrics-urls=http://10.0.0.5:8081",
				"--listen-client-url=https://[::]:4001", "--peer-by=address",
			},
		},
		{
			name: "variables", variables: "ETCD_QUOTA_BACKEND_BYTES=8589934592 ETCD_MANAGER_DAILY_BACKUPS_RETENTION=90d ETCD_PILOT_NAME=x " +
				"ETCD_MANAGER_HOURLY_BACKUPS_RETENTION=36h ETCD_MANAGER_CERT_DURATION=1y ETCD_ROOT_PASSWORD=hunter2 ETCD_LOG_LEVEL= " +
				"ETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:4001",
			has: []string{
				"--etcd-flag=quota-backend-bytes=8589934592", "retention: {hourly: 36h0m0s, daily: 2160h0m0s}", "--cert-lifetime=8760h0m0s",
				"--listen-client-url=https://127.0.0.1:4001",
			},
			lacks: []string{"hunter2", "pilot-name", "=manager-", "log-level", "0.0.0.0"},
		},
	} {
		got, err := translate(mainFlags+c.flags, c.variables)
		testenv.Must(t, err)
		for _, line := range c.has {
			if !strings.Contains(got, "\n"+line+"\n") {
				t.Errorf("%s: %s is not among%s", c.name, line, got)
			}
		}
		for _, text := range c.lacks {
			if strings.Contains(got, text) {
				t.Errorf("%s: %s is among%s", c.name, text, got)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for given, want := range map[string]string{
		"--volume-provider=gce":                     `no volume provider "gce"`,
		"--volume-provider=external":                "one --volume-tag",
		"--volume-tag==1":                           "has no key",
		"--new-in-kops=1":                           "not defined: -new-in-kops",
		"stray":                                     "is not a flag",
		"--client-urls=unix:///run/etcd":            "write URLs such as",
		"--client-urls=https://__name__:70000":      "write URLs such as",
		"--peer-urls=https://etcd.example.com:2380": "must be one URL",
		"--peer-urls=http://__name__:2380":          "both be https",
		"--dns-suffix=":                             "needs --dns-suffix",
		"--cluster-name=../x":                       "--cluster-name",
		"--backup-interval=0s":                      "1s or more",
		"--static-config={etcdVersion:3.5.36}":      "write JSON such as",
		`--static-config={"etcdVersion":"3.5.36"}`:  "cannot have 0 members",
		"ETCD_DATA_DIR=/x":                          "remove ETCD_DATA_DIR from manager.env",
		"ETCD_MANAGER_CERT_DURATION=soon":           "ETCD_MANAGER_CERT_DURATION is",
		"ETCD_MANAGER_DAILY_BACKUPS_RETENTION=-3d":  "write a time such as",
	} {
		flags, variables := mainFlags+given, ""
		if strings.HasPrefix(given, "ETCD_") {
			flags, variables = mainFlags, given
		}
		if _, err := translate(flags, variables); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", given, err, want)
		}
	}
}

func TestFourClustersShareAMaster(t *testing.T) {
	taken := strings.Fields("2384 3986 3987 3988 3989 3990 3993 3998 3999 4000") // by kops' other programs
	for _, ports := range []string{"4001 2380 3996 3994", "4002 2381 3997 3995", "4003 2382 3991 3992", "4004 2383 4006 4005"} {
		p := strings.Fields(ports)
		got, err := translate(mainFlags+"--client-urls=https://__name__:"+p[0]+" --peer-urls=https://__name__:"+p[1]+
			" --grpc-port="+p[2]+" --quarantine-client-urls=https://__name__:"+p[3], "")
		testenv.Must(t, err)
		for _, arg := range strings.Fields(got) {
			if _, port, isPort := strings.Cut(arg, "-port="); isPort {
				taken = append(taken, port)
			}
		}
	}
	slices.Sort(taken)
	if len(slices.Compact(slices.Clone(taken))) != 10+4*6 {
		t.Errorf("the ports are %v", taken)
	}
}

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# proxy\nA=b=c\n\nQUOTA=1\n"
	var utf16 []byte
	for _, b := range []byte(clean) {
		utf16 = append(utf16, b, 0)
	}
	windows := "\ufeff" + strings.ReplaceAll(clean, "\n", " \r\n")
	for _, file := range []string{clean, windows, "\xff\xfe" + string(utf16), " A = b=c\nQUOTA=1"} {
		if got, err := parseEnvFile([]byte(file)); err != nil || !maps.Equal(got, environment{"A": "b=c", "QUOTA": "1"}) {
			t.Errorf("%q: got %v, %v", file, got, err)
		}
	}
	for line, want := range map[string]string{
		`A=b  # why`: "b", `A="b"`: "b", `export A = 'b' # "why"`: "b", `A="b #c" # why`: "b #c", `A= # why`: "",
		`A=b#c`: "b#c", `A=#c`: "#c", `A={"b": "c"}`: `{"b": "c"}`, `A="b","c"`: `"b","c"`,
	} {
		if got, err := parseEnvFile([]byte(line)); err != nil || !maps.Equal(got, environment{"A": want}) {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
	if _, err := parseEnvFile([]byte("A=b\nhunter2\n")); err == nil || err.Error() != "line 2 is not NAME=VALUE" {
		t.Errorf("got %v", err)
	}
}

func TestTheRunnerLogsAndPassesOnTheStatus(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd.log")
	for script, want := range map[string]int{
		"echo out; echo err >&2; exit 3": 3,
		"echo out; echo err; kill -9 $$": 137,
		`trap 'echo err; exit 7' HUP; echo out; kill -HUP $PPID; while :; do sleep 0.01; done`: 7,
	} {
		testenv.Must(t, os.WriteFile(path, []byte("earlier\n"), 0o600))
		command, err := ParseGoRunner([]string{"--log-file=" + path, "--also-stdout", "/bin/sh", "-c", script})
		testenv.Must(t, err)
		var stdout bytes.Buffer
		status, err := command.Run(&stdout)
		log, _ := os.ReadFile(path)
		if err != nil || status != want || stdout.String() != "out\nerr\n" || string(log) != "earlier\nout\nerr\n" {
			t.Errorf("%s: status %d, %v, stdout %q, log %q", script, status, err, &stdout, log)
		}
	}
	var stdout bytes.Buffer
	status, err := Logged{args: []string{"echo", "out"}, logFile: "/dev/full", alsoStdout: true}.Run(&stdout)
	if status != 0 || err != nil || stdout.String() != "out\n" {
		t.Errorf("with a full disk: status %d, %v, stdout %q", status, err, &stdout)
	}
	if _, err := ParseShell([]string{"-c", "ls"}); err == nil || !strings.Contains(err.Error(), "no shell") {
		t.Errorf("another script: %v", err)
	}
}

func FuzzCommandLine(f *testing.F) {
	f.Add(mainFlags, "ETCD_QUOTA_BACKEND_BYTES=1 ETCD_MANAGER_DAILY_BACKUPS_RETENTION=99999999999y")
	f.Add(mainFlags+`--static-config="{\"etcdVersion\":\"3.6.17\",\"nodes\":[{\"id\":\"a\"}]}"`, "A=b")
	f.Fuzz(func(t *testing.T, flags, variables string) {
		_, _ = ParseShell([]string{"-c", flags})
		_, _ = parseEnvFile([]byte(variables))
		got, err := translate(flags, variables)
		if _, retention, _ := strings.Cut(got, "\nretention: "); err == nil && strings.Contains(retention, "-") {
			t.Errorf("the retention is negative: %s", retention)
		}
	})
}
