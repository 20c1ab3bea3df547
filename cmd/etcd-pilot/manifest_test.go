package main

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// printed runs "etcd-pilot manifest", which contacts nothing, with only env as its environment.
func printed(t *testing.T, env []string, args ...string) (manifest, warnings string) {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); name != "" && name != "TMPDIR" {
			t.Setenv(name, "")
		}
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	var out, errs bytes.Buffer
	if status := run(t.Context(), append([]string{"manifest"}, args...), &out, &errs); status != 0 {
		t.Fatalf("exit %d: %s", status, &errs)
	}
	return out.String(), errs.String()
}

type printedProbe struct {
	HTTPGet struct{ Host string } `yaml:"httpGet"`
}

type printedContainer struct {
	Env       []struct{ Name, Value string }
	Liveness  printedProbe `yaml:"livenessProbe"`
	Readiness printedProbe `yaml:"readinessProbe"`
}

// readPod returns a pod's container, and the type of each of its hostPath volumes.
func readPod(t *testing.T, text string) (printedContainer, map[string]string) {
	t.Helper()
	var pod struct {
		Spec struct {
			Containers []printedContainer
			Volumes    []struct {
				HostPath struct{ Path, Type string } `yaml:"hostPath"`
			}
		}
	}
	testenv.Must(t, yaml.Unmarshal([]byte(text), &pod))
	volumes := map[string]string{}
	for _, v := range pod.Spec.Volumes {
		volumes[v.HostPath.Path] = v.HostPath.Type
	}
	return pod.Spec.Containers[0], volumes
}

func wantLines(t *testing.T, unit string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(unit, "\n"+line+"\n") {
			t.Errorf("no line %s in:\n%s", line, unit)
		}
	}
}

func withFlags(kind string, flags ...string) []string {
	return append([]string{kind, "--", "--store", "s3://b/main", "--data-dir", "/mnt/d", "--pki-dir", "/etc/pilot"}, flags...)
}

func TestManifestsCarryTheWayToTheStore(t *testing.T) {
	home := t.TempDir()
	bundle, credentials := filepath.Join(home, "roots.pem"), filepath.Join(home, ".aws", "credentials")
	testenv.Must(t, os.Mkdir(filepath.Dir(credentials), 0o700))
	testenv.Must(t, os.WriteFile(bundle, nil, 0o600))
	testenv.Must(t, os.WriteFile(credentials, nil, 0o600))
	env := []string{
		"AWS_REGION=eu-west-1", "AWS_ENDPOINT_URL_S3=https://s3.test:9000", "AWS_ENDPOINT_URL_ROUTE_53=https://dns.test",
		"AWS_REQUEST_CHECKSUM_CALCULATION=when_required", "AWS_CA_BUNDLE=" + bundle, "AWS_PROFILE=etcd",
		"HTTPS_PROXY=http://proxy.test:3128", "http_proxy=proxy.test:3128", "NO_PROXY=.test,10.0.0.0/8",
	}
	given := append(slices.Clone(env), "HOME="+home, "EDITOR=vi", "SSL_CERT_FILE="+home+"/absent")
	want := slices.Sorted(slices.Values(append(env, "AWS_SHARED_CREDENTIALS_FILE="+credentials)))

	unit, warnings := printed(t, given, withFlags("systemd")...)
	for _, pair := range want {
		wantLines(t, unit, "Environment="+pair)
	}
	if !strings.Contains(warnings, "SSL_CERT_FILE is left out") {
		t.Errorf("no warning of the missing file: %q", warnings)
	}
	pod, _ := printed(t, given, withFlags("static-pod")...)
	container, volumes := readPod(t, pod)
	var got []string
	for _, variable := range container.Env {
		got = append(got, variable.Name+"="+variable.Value)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) || volumes[bundle] != "File" || volumes[credentials] != "File" {
		t.Errorf("want %q and its files in:\n%s", want, pod)
	}

	unit, _ = printed(t, given, withFlags("systemd", "--store", "file:///srv/store")...)
	if strings.Contains(unit, "AWS_") || !strings.Contains(unit, "HTTPS_PROXY") {
		t.Errorf("a directory store needs nothing of AWS, and the mirror needs the proxy:\n%s", unit)
	}
}

func TestManifestsHoldNoSecret(t *testing.T) {
	for _, pair := range []string{
		"AWS_ACCESS_KEY_ID=hunter2", "AWS_SECRET_ACCESS_KEY=hunter2", "AWS_SESSION_TOKEN=hunter2",
		"HTTPS_PROXY=http://me:hunter2@proxy.test:3128", "https_proxy=me:hunter2@proxy.test",
		"AWS_ENDPOINT_URL=https://s3.test/?key=hunter2",
	} {
		name, _, _ := strings.Cut(pair, "=")
		for _, kind := range []string{"systemd", "static-pod"} {
			manifest, warnings := printed(t, []string{pair}, withFlags(kind)...)
			if strings.Contains(manifest+warnings, "hunter2") || !strings.Contains(warnings, name) {
				t.Errorf("%s: want it left out and named, got:\n%s%s", name, manifest, warnings)
			}
		}
	}
}

func TestProbesDialWhereTheAgentListens(t *testing.T) {
	for address, want := range map[string]string{"auto": "127.0.0.1", "10.1.2.3": "10.1.2.3", "fd00::1": "fd00::1"} {
		pod, _ := printed(t, nil, withFlags("static-pod", "--address", address)...)
		if c, _ := readPod(t, pod); c.Liveness.HTTPGet.Host != want || c.Readiness.HTTPGet.Host != want {
			t.Errorf("with --address %s, want probes of %s:\n%s", address, want, pod)
		}
	}
}

func TestAUnitIsGivenTheDirectoryOfTheHostsFile(t *testing.T) {
	dir, target := t.TempDir(), filepath.Join(t.TempDir(), "hosts")
	testenv.Must(t, os.WriteFile(target, nil, 0o644))
	testenv.Must(t, os.Symlink(target, dir+"/hosts"))
	unit, _ := printed(t, nil, withFlags("systemd", "--dns-suffix", ".test", "--hosts-file", dir+"/hosts")...)
	wantLines(t, unit, "ReadWriteDirectories="+dir, "ReadWriteDirectories="+filepath.Dir(target), "ReadOnlyDirectories=-/etc/pilot")
	if strings.Contains(unit, "Directories="+dir+"/hosts") {
		t.Errorf("the file is mounted by itself:\n%s", unit)
	}
}

func TestAPodWaitsForAVolumeAtItsDataDirectory(t *testing.T) {
	if !testenv.OwnMounts(t) {
		return
	}
	dir := t.TempDir()
	flags := withFlags("static-pod", "--data-dir", dir)
	env := []string{"AWS_REGION=eu-west-1"}
	if _, warnings := printed(t, env, flags...); warnings != "" {
		t.Errorf("a plain directory: %s", warnings)
	}
	testenv.Mount(t, "tmpfs", dir, 0)
	if _, warnings := printed(t, env, flags...); !strings.Contains(warnings, "make the directory "+dir+"/lost+found") {
		t.Errorf("a volume with nothing to wait for: %q", warnings)
	}
	testenv.Must(t, os.Mkdir(dir+"/lost+found", 0o700))
	pod, warnings := printed(t, env, flags...)
	if _, volumes := readPod(t, pod); volumes[dir+"/lost+found"] != "Directory" || warnings != "" {
		t.Errorf("got:\n%s%s", pod, warnings)
	}
}

func TestManifestsGrantAndAwaitTheLogsDirectory(t *testing.T) {
	const oldPod = `kind: Pod
spec:
  containers:
  - {name: etcd, command: [etcd, --data-dir=/data, --wal-dir=/wal, --cert-file=/tls/a.crt], volumeMounts: [
      {name: data, mountPath: /data}, {name: wal, mountPath: /wal}, {name: tls, mountPath: /tls}]}
  volumes: [{name: data, hostPath: {path: /old}}, {name: wal, hostPath: {path: /ssd}}, {name: tls, hostPath: {path: /certs}}]
`
	for name, c := range map[string]struct {
		file, content, flag, value string
		certificates               bool
	}{
		"the flag":       {flag: "--wal-dir", value: "/ssd"},
		"a pod to adopt": {"etcd.yaml", oldPod, "--adopt-manifest", "etcd.yaml", true},
		"a unit to adopt": {
			"pilot-seen.json", `{"format": 1, "dataDir": "/old", "flags": {"wal-dir": "/ssd", "cert-file": "/certs/a.crt"}}`,
			"--adopt-data-dir", "/old/", true,
		},
		"a retired pod": {
			"pilot-adopted.json", `{"format": 1, "taken": true, "walDir": "/ssd", "tls": {"ServerCert": "/certs/a.crt"}}`,
			"--adopt-manifest", "etcd.yaml", true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			if c.file != "" {
				testenv.Must(t, os.WriteFile(filepath.Join(home, c.file), []byte(c.content), 0o600))
			}
			if !filepath.IsAbs(c.value) {
				c.value = filepath.Join(home, c.value)
			}
			env := []string{"AWS_REGION=eu-west-1"}
			unit, warnings := printed(t, env, withFlags("systemd", "--data-dir", home, c.flag, c.value)...)
			wantLines(t, unit, "RequiresMountsFor="+home, "RequiresMountsFor=/ssd", "ReadWriteDirectories=/ssd")
			pod, _ := printed(t, env, withFlags("static-pod", "--data-dir", home, c.flag, c.value)...)
			_, volumes := readPod(t, pod)
			if volumes["/ssd"] != "Directory" || (volumes["/certs"] != "") != c.certificates || warnings != "" {
				t.Errorf("got:\n%s%s", pod, warnings)
			}
		})
	}
}

func TestManifestsKeepAnAgeIdentityGivenOutsideTheAgentsFlags(t *testing.T) {
	fromFlag, _ := printed(t, nil, append([]string{"--age-identity", "/keys/age"}, withFlags("static-pod")...)...)
	fromEnvironment, _ := printed(t, []string{"ETCD_PILOT_AGE_IDENTITY=/keys/age"}, withFlags("static-pod")...)
	for _, pod := range []string{fromFlag, fromEnvironment} {
		if _, volumes := readPod(t, pod); volumes["/keys/age"] != "File" || !strings.Contains(pod, "--age-identity=/keys/age") {
			t.Errorf("the agent is not given the key:\n%s", pod)
		}
	}
}
