// Package ship tests what is shipped: the files in images/, the image and the packages.
package ship

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/host/monitor"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

func inRoot(parts ...string) string {
	return filepath.Join(append([]string{testenv.Root()}, parts...)...)
}

func read(t *testing.T, parts ...string) string {
	t.Helper()
	content, err := os.ReadFile(inRoot(parts...))
	must(t, err)
	return string(content)
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// actions maps each request that the code may make to its IAM actions. A request that is not listed fails the test.
var actions = map[string][]string{
	"s3.GetObject": {"s3:GetObject"}, "s3.PutObject": {"s3:PutObject"}, "s3.ListObjectsV2": {"s3:ListBucket"},
	"s3.DeleteObjects": {"s3:DeleteObject", "s3:DeleteObjectVersion"}, "s3.ListObjectVersions": {"s3:ListBucketVersions"},
	"s3.HeadBucket":                    {"s3:ListBucket"},
	"transfermanager.UploadObject":     {"s3:PutObject", "s3:AbortMultipartUpload"},
	"route53.ListResourceRecordSets":   {"route53:ListResourceRecordSets"},
	"route53.ChangeResourceRecordSets": {"route53:ChangeResourceRecordSets"},
	// Instance metadata needs no permission.
	"imds.GetMetadata": {},
	// Only "set-lifecycle" makes these, with the operator's credentials.
	"s3.GetBucketLifecycleConfiguration": {}, "s3.PutBucketLifecycleConfiguration": {},
}

// Every request of the SDK is made with a value of a type PACKAGE.NameInput.
func TestThePolicyAllowsExactlyWhatTheCodeCalls(t *testing.T) {
	needed, request := map[string]bool{}, regexp.MustCompile(`\b([a-z0-9]+\.[A-Z]\w+)Input\{`)
	for _, top := range []string{"cmd", "internal", "pkg"} {
		must(t, filepath.WalkDir(inRoot(top), func(path string, _ fs.DirEntry, err error) error {
			source, _ := os.ReadFile(path)
			forTests := strings.Contains(path, "_test.go") || strings.Contains(path, "testenv")
			if strings.Contains(string(source), "aws-sdk-go-v2") && !forTests {
				for _, m := range request.FindAllStringSubmatch(string(source), -1) {
					if actions[m[1]] == nil {
						t.Errorf("%s calls %s: add its action here and to the policy", path, m[1])
					}
					for _, action := range actions[m[1]] {
						needed[action] = true
					}
				}
			}
			return err
		}))
	}
	var policy struct{ Statement []struct{ Action []string } }
	must(t, json.Unmarshal([]byte(read(t, "images", "iam-policy.json")), &policy))
	var allowed []string
	for _, s := range policy.Statement {
		allowed = append(allowed, s.Action...)
	}
	slices.Sort(allowed)
	if !slices.Equal(slices.Compact(allowed), slices.Sorted(maps.Keys(needed))) {
		t.Fatalf("the policy allows %v, and the code needs %v", allowed, slices.Sorted(maps.Keys(needed)))
	}
}

func TestAlertsAndDashboardUseRealMetrics(t *testing.T) {
	for _, file := range []string{"alerts.yaml", "grafana-dashboard.json", "bucket-lifecycle.json"} {
		content := read(t, "images", file)
		if strings.HasSuffix(file, ".json") && !json.Valid([]byte(content)) {
			t.Errorf("%s is not JSON", file)
		}
		for _, name := range regexp.MustCompile(`etcd_pilot_\w+`).FindAllString(content, -1) {
			if !slices.ContainsFunc(monitor.Reference(), func(row [3]string) bool { return row[0] == name }) {
				t.Errorf("%s uses %s, which is no metric", file, name)
			}
		}
	}
}

func TestAlertsFire(t *testing.T) {
	out := run(t, inRoot("images"), testenv.Program(t, "promtool"), "test", "rules", "alerts_test.yaml")
	if !strings.Contains(out, "SUCCESS") {
		t.Fatal(out)
	}
}

func TestUnitsVerify(t *testing.T) {
	analyze, dir, program := testenv.Program(t, "systemd-analyze"), t.TempDir(), inRoot("bin", "etcd-pilot")
	paths := strings.NewReplacer("/usr/bin/etcd-pilot", program, "/usr/lib/etcd-pilot", inRoot("images"))
	shipped := paths.Replace(read(t, "images", "etcd-pilot@.service"))
	printed := run(t, dir, program, "manifest", "systemd", "--", "--store", "file:///srv/my store", "--data-dir",
		"/mnt/100% $HOME", "--insecure", "--etcd-flag", `a=";\`)
	for name, unit := range map[string]string{"etcd-pilot@main.service": shipped, "printed.service": printed} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(unit), 0o644))
		if out := run(t, dir, analyze, "verify", "--recursive-errors=no", "./"+name); strings.Contains(out, name) {
			t.Errorf("%s: %s", name, out)
		}
	}
}

// takesAWrite runs a cluster of one with nothing but the linked-in etcd.
func takesAWrite(t *testing.T, program string, wrap func(dir string) []string) {
	t.Helper()
	c, err := rig.New(rig.Options{Dir: t.TempDir(), Program: program})
	must(t, err)
	defer c.Close()
	a, err := c.Add()
	must(t, err)
	a.EtcdDirs = nil
	if wrap != nil {
		a.Wrap = wrap(c.Dir)
	}
	data := rig.Data{"/key": "value"}
	if err = c.Form(1, etcd.LinkedVersion.String()); err == nil {
		err = c.Load(t.Context(), cluster.V3, data)
	}
	if err != nil {
		log, _ := os.ReadFile(a.LogFile())
		t.Fatalf("%v\n%s", err, log)
	}
	if got, err := c.Read(t.Context(), cluster.V3); err != nil || !maps.Equal(got, data) {
		t.Fatalf("read %v, %v", got, err)
	}
}

func built(t *testing.T, pattern string) string {
	t.Helper()
	testenv.Full(t, `what "make dist image" builds`)
	found, _ := filepath.Glob(inRoot("dist", pattern))
	if len(found) != 1 {
		t.Fatalf("dist/%s matches %v: run make test-full", pattern, found)
	}
	return found[0]
}

func TestTheImageRunsAnAgent(t *testing.T) {
	image, umoci, bwrap, dir := built(t, "image"), testenv.Program(t, "umoci"), testenv.Program(t, "bwrap"), t.TempDir()
	tag := strings.TrimSpace(run(t, dir, umoci, "ls", "--layout", image))
	run(t, dir, umoci, "unpack", "--rootless", "--image", image+":"+tag, "bundle")
	root := filepath.Join(dir, "bundle", "rootfs")
	var bundle struct{ Process struct{ Args []string } }
	config, err := os.ReadFile(filepath.Join(dir, "bundle", "config.json"))
	must(t, errors.Join(err, json.Unmarshal(config, &bundle)))
	must(t, errors.Join(os.Mkdir(filepath.Join(root, "proc"), 0o755), os.Mkdir(filepath.Join(root, "dev"), 0o755)))
	roots, _ := os.ReadFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"))
	if !strings.Contains(string(roots), "BEGIN CERTIFICATE") {
		t.Error("the image has no CA roots")
	}
	if order, _ := os.ReadFile(filepath.Join(root, "etc/nsswitch.conf")); !strings.Contains(string(order), "\nhosts: files dns\n") {
		t.Errorf("the image does not put the hosts file before DNS: %q", order)
	}
	if !strings.Contains(read(t, "images", "Dockerfile"), "COPY images/nsswitch.conf /etc/nsswitch.conf") {
		t.Error("the Dockerfile's image has no nsswitch.conf")
	}
	// The rig runs the program by its path outside the sandbox, so inside, that path is a link to the entry point.
	program := filepath.Join(root, bundle.Process.Args[0])
	takesAWrite(t, program, func(work string) []string {
		return []string{
			bwrap, "--die-with-parent", "--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
			"--bind", work, work, "--symlink", bundle.Process.Args[0], program, "--",
		}
	})
}

func TestPackages(t *testing.T) {
	deb, dir := built(t, "etcd-pilot_*_"+runtime.GOARCH+".deb"), t.TempDir()
	if sums := run(t, inRoot("dist"), "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, ": OK") != 6 {
		t.Errorf("want a binary, a deb and an rpm for each of two architectures:\n%s", sums)
	}
	run(t, dir, testenv.Program(t, "dpkg-deb"), "--extract", deb, ".")
	listing := run(t, dir, testenv.Program(t, "rpm"), "--dbpath", dir, "--query", "--list", "--package", built(t, "*.x86_64.rpm"))
	for _, file := range []string{
		"/usr/bin/etcd-pilot", "/usr/lib/systemd/system/etcd-pilot@.service", "/usr/lib/etcd-pilot/mount-volumes",
		"/etc/etcd-pilot/events.env", "/usr/lib/systemd/system/etcd-pilot-volume@.service",
	} {
		if _, err := os.Stat(dir + file); err != nil || !strings.Contains(listing, file) {
			t.Errorf("%s is not in both packages", file)
		}
	}
	takesAWrite(t, dir+"/usr/bin/etcd-pilot", nil)
}

func TestGoInstall(t *testing.T) {
	if regexp.MustCompile(`(?m)^replace`).MatchString(read(t, "go.mod")) {
		t.Error(`go.mod has a replace line, which "go install" refuses`)
	}
	testenv.Full(t, "time for another build")
	dir := t.TempDir()
	for _, part := range []string{"go.mod", "go.sum", "cmd", "internal", "pkg"} {
		run(t, dir, "cp", "-r", inRoot(part), ".")
	}
	run(t, dir, "env", fmt.Sprintf("GOBIN=%s/bin", dir), "go", "install", "./cmd/etcd-pilot")
	takesAWrite(t, dir+"/bin/etcd-pilot", nil)
}
