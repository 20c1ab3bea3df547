package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/manifest"
	"github.com/etcd-pilot/etcd-pilot/internal/store/control"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the generated files")

func call(t *testing.T, args ...string) (status int, stdout, stderr string) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	var out, errs bytes.Buffer
	return run(t.Context(), args, &out, &errs), out.String(), errs.String()
}

func TestExitStatusAndMessages(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("ETCD_PILOT_STORE", "file://"+dir+"/store/")
	agent := "agent --address 127.0.0.1 --etcd-mirror off --hosts-file " + dir + "/hosts --data-dir " + dir + "/unmounted"
	for _, c := range []struct {
		line   string
		status int
		saying string
	}{
		{"nonsense", 2, "unknown command"}, {"backup", 2, "needs one of"}, {"status --bogus", 2, "unknown flag"},
		{"status --store bucket", 2, "s3://bucket/prefix"}, {"status", 1, "does not exist"},
		{"init --members 3", 2, "version"}, {"init --members 0 --version 3.6.17", 1, "cannot have 0"},
		{"init --members 3 --version 3.6", 1, "not pinned"},
		{"init --members 3 --version v3.6.17", 0, "now specifies"}, {"init --members 3 --version 3.6.17", 0, "already has this"},
		{"init --members 5 --version 3.6.17", 1, "set-members"}, {"status", 0, "no agent has published"},
		{"status --check --watch", 2, "contradict"}, {"status --agent a:b", 2, "HOST:PORT"}, {"status --agent=", 2, "HOST:PORT"},
		{"support-bundle", 2, "out"}, {"support-bundle --out " + dir, 1, "not a regular file"},
		{"support-bundle --out " + dir + "/b --store=", 2, "nothing to collect"},
		{"support-bundle --out " + dir + "/b --store file://" + dir, 1, "holds no cluster"},
		{"support-bundle --out " + dir + "/b --log " + dir + "/store/control/etcd-cluster-spec", 1, "no line of an agent's"},
		{"support-bundle --out " + dir + "/b", 0, "desired.json"},
		{"backup list --json", 0, "[]"}, {"history --json", 0, "[]"},
		{"plan 3.6.1", 1, "no leader"}, {"plan 3.6", 1, "not pinned"}, {"set-members", 2, "takes one N, as in"},
		{"plan", 1, "no leader"}, {"wait --timeout 50ms", 1, "gave up waiting"}, {"backup now --timeout 50ms", 1, "withdrawn"},
		{"set-version latest", 1, "not pinned"}, {"set-members many", 2, "not a number"}, {"set-members 4 --no-wait", 0, "even size"},
		{"restore", 2, "give a backup's name"}, {"restore --to-time noon", 2, "not a time"},
		{"restore latest --yes", 1, "no such backup"},
		{"log --json", 0, "[]"}, {"log --since noon", 2, "not a time"}, {"log --since 1h --until 2h", 2, "give an earlier --since"},
		{"log --namespace Shop", 2, "not the name of a namespace"}, {"log --prefix=", 2, "1 to 1024 bytes"},
		{"diff", 2, "from"}, {"diff --from 1h", 1, "has no backups"}, {"usage", 1, "has no backups"},
		{"undelete --namespace shop", 2, "to-time"}, {"undelete --to-time 1m", 2, "give --namespace or --prefix"},
		{"undelete --to-time 1m -n shop --prefix /a", 2, "only one"}, {"undelete --to-time 1m -n shop --json", 2, "needs --dry-run"},
		{"undelete --to-time 1m -n shop", 1, "no leader"},
		{"rollback --yes", 1, "no earlier generation"}, {"recover", 1, "add --yes"},
		{agent, 2, "give --pki-dir"}, {agent + " --insecure --pki-dir x", 2, "contradict"},
		{agent + " --insecure", 1, "mount the volume"}, {agent + " --insecure --name a,b", 2, "--name"},
		{agent + " --insecure --dns-suffix .a_b", 2, "--dns-suffix"}, {agent + " --insecure --peer-port 2379", 2, "twice"},
		{agent + " --insecure --etcd-flag data-dir=/x", 2, "set by the agent"},
		{agent + " --insecure --address 0.0.0.0", 2, "--address"},
		{"manifest systemd -- --insecure --data-dir relative", 1, "absolute"}, {"manifest static-pod -- --what", 2, "unknown flag"},
		{"version", 0, "with etcd 3.7"}, {"completion bash", 0, "complete"},
	} {
		status, stdout, stderr := call(t, strings.Fields(c.line)...)
		if status != c.status || !strings.Contains(stdout+stderr, c.saying) || status != 0 && stdout != "" {
			t.Errorf("%s: exit %d with %q and %q; want %d and %q", c.line, status, stdout, stderr, c.status, c.saying)
		}
	}
	var status map[string]json.RawMessage
	_, stdout, _ := call(t, "status", "--json")
	testenv.Must(t, json.Unmarshal([]byte(stdout), &status))
	for name := range strings.FieldsSeq("format updatedAt stale phase reason leader generation desiredVersion version api " +
		"members operation lastOperation lastBackup warnings") {
		if status[name] == nil {
			t.Errorf("the status has no %s, among %v", name, slices.Collect(maps.Keys(status)))
		}
	}
}

func TestFlagsFromTheEnvironment(t *testing.T) {
	t.Setenv("ETCD_PILOT_NAME", "loses")
	t.Setenv("ETCD_PILOT_DATA_DIR", "/data\r")
	t.Setenv("ETCD_PILOT_ETCD_DIR", "/a:/b,/c")
	t.Setenv("ETCD_PILOT_ETCD_FLAG", "cipher-suites=A,B,pre-vote=true --feature-gates=X=true,Y=false")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config := agentFlags(flags)
	testenv.Must(t, flags.Parse([]string{"--name", "wins"}))
	testenv.Must(t, readEnvironment(flags))
	c, _ := config()
	want := `wins /data ["/a" "/b" "/c"] ["cipher-suites=A,B" "pre-vote=true" "--feature-gates=X=true,Y=false"]`
	if got := fmt.Sprintf("%s %s %q %q", c.Name, c.DataDir, c.EtcdDirs, c.EtcdFlags); got != want {
		t.Fatal(got)
	}
	t.Setenv("ETCD_PILOT_TIMEOUT", "soon")
	if status, _, stderr := call(t, "wait"); status != 2 || !strings.Contains(stderr, "ETCD_PILOT_TIMEOUT") {
		t.Fatalf("exit %d: %s", status, stderr)
	}
}

func TestManifestsKeepTextAsText(t *testing.T) {
	flags := []string{"--", "--store", "file:///srv/a b", "--data-dir", "/mnt/d", "--insecure", "--etcd-flag",
		`x=100% "$(HOME)" \ é: #;`}
	_, unit, _ := call(t, append([]string{"manifest", "systemd"}, flags...)...)
	if want := `"--etcd-flag=x=100%% \"$$(HOME)\" \\ é: #;"`; !strings.Contains(unit, want) ||
		!strings.Contains(unit, `ReadWriteDirectories="/srv/a b"`) {
		t.Errorf("no %s in:\n%s", want, unit)
	}
	_, text, _ := call(t, append([]string{"manifest", "static-pod"}, flags...)...)
	var pod struct {
		Spec struct {
			HostNetwork bool `yaml:"hostNetwork"`
			Containers  []struct{ Args []string }
		}
	}
	testenv.Must(t, yaml.Unmarshal([]byte(text), &pod))
	want := []string{
		"agent", "--data-dir=/mnt/d", `--etcd-flag=x=100% "$$(HOME)" \ é: #;`, "--insecure", "--listen-localhost",
		"--store=file:///srv/a b",
	}
	if !pod.Spec.HostNetwork || !slices.Equal(pod.Spec.Containers[0].Args, want) || !strings.Contains(text, `path: "/etc/hosts"`) {
		t.Errorf("got:\n%s", text)
	}
	status, _, _ := call(t, "manifest", "systemd", "--",
		"--store", "file:///s", "--data-dir", "/d\nExecStartPre=/bin/true", "--insecure")
	if status != 1 {
		t.Errorf("a line break got exit status %d", status)
	}
}

func markdownTable(b *strings.Builder, head string, rows [][3]string) {
	fmt.Fprintf(b, "\n%s\n|---|---|---|\n", head)
	for _, row := range rows {
		if row[1] != "" {
			row[1] = "`" + row[1] + "`"
		}
		fmt.Fprintf(b, "| `%s` | %s | %s |\n", row[0], row[1], row[2])
	}
}

func describe(t *testing.T, b *strings.Builder, cmd *cobra.Command) {
	if cmd.Example == "" {
		t.Errorf("%s has no example", cmd.CommandPath())
	}
	if !cmd.HasSubCommands() || !cmd.HasParent() {
		fmt.Fprintf(b, "\n### %s\n\n%s\n", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmp.Or(cmd.Long, cmd.Short+"."))
		var rows [][3]string
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			initial := strings.Trim(f.DefValue, "[]")
			if initial == "false" || initial == "0" {
				initial = ""
			}
			rows = append(rows, [3]string{"--" + f.Name, initial, f.Usage})
		})
		if len(rows) > 0 {
			markdownTable(b, "| flag | default | meaning |", rows)
		}
	}
	for _, sub := range cmd.Commands() {
		describe(t, b, sub)
	}
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	var reference, unit strings.Builder
	reference.WriteString("# Reference\n\n`make generate` writes this page from the code.\n\n## Commands\n")
	describe(t, &reference, rootCommand())
	reference.WriteString("\n## Settings\n\n`control/settings.yaml` is optional, and changes apply without a restart. " +
		"A mistake in it gives a warning with the line number, and the last good settings stay in force.\n")
	markdownTable(&reference, "| name | default | meaning |", control.SettingsReference())
	describeJSON(t, &reference)
	reference.WriteString("\n## Metrics\n")
	markdownTable(&reference, "| name | labels | meaning |", monitor.Reference())

	template := manifest.Agent{Template: true, Cluster: "%i", Program: "/usr/bin/etcd-pilot"}
	template.Paths = []manifest.Path{
		{Path: "/etc/hosts", File: true, Written: true}, {Path: "/etc/etcd-pilot", Guarded: true},
		{Path: "/mnt", Written: true, Optional: true}, {Path: "/var/lib", Written: true},
	}
	testenv.Must(t, template.Systemd(&unit))
	pod, _ := printed(t, []string{"AWS_REGION=eu-west-1"}, "static-pod", "--image", "etcd-pilot:0.0.0-dev", "--",
		"--store", "s3://my-bucket/etcd/main",
		"--data-dir", "/mnt/etcd", "--pki-dir", "/etc/etcd-pilot/pki", "--dns-suffix", ".internal.example.com")

	for name, want := range map[string]string{
		"docs/reference.md": reference.String(), "images/etcd-pilot@.service": unit.String(), "images/static-pod.yaml": pod,
	} {
		path := filepath.Join(testenv.Root(), name)
		if *update {
			testenv.Must(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if got, _ := os.ReadFile(path); string(got) != want || want == "" {
			t.Errorf("%s is behind the code: run make generate", name)
		}
	}
}

func TestProgressSaysWhenTheAwaitedVersionIsNotDesired(t *testing.T) {
	var out strings.Builder
	p := newProgress(&out, cluster.MustVersion("3.6.17"))
	for _, requested := range []string{"3.5.36", "3.5.36", "3.6.17"} {
		p.show(cluster.Status{Phase: cluster.Ready, Reason: "all is well", DesiredVersion: cluster.MustVersion(requested)})
	}
	if want := "waiting for the desired version to change from 3.5.36 to 3.6.17\n"; out.String() != want {
		t.Fatalf("got %q, want %q", &out, want)
	}
}
