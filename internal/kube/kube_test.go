package kube

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

const head = "# was --storage-backend=etcd2, and --address\nkind: Pod\n" +
	"metadata: {annotations: {a: --storage-backend=etcd2}}\nspec:\n  containers:\n"

// In each, «before|after» marks all that may change.
var manifests = map[string]string{
	"kubeadm": head + "  - command:\n    - kube-apiserver\n    - --etcd-servers=http://etcd2:1 # etcd2\n" +
		"    - --storage-backend=«etcd2|etcd3»   \n",
	"two words": head + "  - command: [kube-apiserver, --storage-backend, '«etcd2|etcd3»', --v=2]\n",
	"twice":     head + "  - command: [kube-apiserver, --storage-backend=etcd2, --storage_backend=«etcd2|etcd3»]\n",
	"a sidecar": head + "  - command: [healthcheck, --storage-backend=etcd2]\n  - command: [/hyperkube, apiserver]\n" +
		"    args: [--storage-backend=«etcd2|etcd3»]\n",
	"go-runner": head + "  - command: [/go-runner]\n    args: [--log-file=/var/log/kube-apiserver, " +
		"/usr/local/bin/kube-apiserver, --storage-backend=«etcd2|etcd3»]\n",
	"entrypoint": head + "  - image: r.example:5000/kube-apiserver-amd64:v1.9.1\n    args: [--storage-backend=«etcd2|etcd3»]\n",
	"kops": head + "  - command:\n    - /bin/sh\n    - -c\n" +
		"    - mkdir /run/kube-apiserver; (tee -a /var/log/kube-apiserver.log < /tmp/pipe & ) ; exec\n" +
		"      /usr/local/bin/kube-apiserver --etcd-servers-overrides='/events#http://a;http://b' --storage-backend\n" +
		"      «etcd2|etcd3» --v=2 > /tmp/pipe 2>&1\n",
	"a block": head + "  - command:\n    - bash\n    - -ec\n    - |\n      # --storage-backend=etcd2\n" +
		"      kube-apiserver \\\n        --address=$HOST \\\n        --storage-backend=\"«etcd2|etcd3»\"\n",
	"JSON": "{\n\t\"kind\": \"Pod\",\n\t\"spec\": {\"containers\": [{\"command\": [\"kube-apiserver\", " +
		"\"--storage-backend=«etcd2|etcd3»\"]}]}\n}",
	"JSON with its own escapes": `{"kind": "Pod", "metadata": {"annotations": {"a\/b": "\ud83d\ude00"}}, "spec": {"containers": ` +
		`[{"command": ["\/bin\/kube-apiserver", "--storage-backend=«etcd2|etcd3»"]}]}}`,
	"missing":         head + "  - command:\n    - kube-apiserver\n\n«|    - --storage-backend=etcd3\n»    - --address=1\n",
	"missing, quoted": head + "  - command:\n    - kube-apiserver\n«|    - '--storage-backend=etcd3'\n»    - '--address=1'\n",
	"missing in kops": head + "  - command:\n    - /bin/sh\n    - -c\n    - exec /usr/local/bin/kube-apiserver\n" +
		"      «|--storage-backend=etcd3 »--address=1 > /tmp/pipe 2>&1\n",
	"missing in JSON": `{"kind": "Pod", "spec": {"containers": [{"command": ` +
		`["kube-apiserver", «|"--storage-backend=etcd3", »"--address=1"]}]}}`,
	"missing in lines": "{\"kind\": \"Pod\", \"spec\": {\"containers\": [{\"command\": [\n" +
		"  \"kube-apiserver\",\n«|  \"--storage-backend=etcd3\",\n»  \"--address=1\"\n]}]}}",
	"missing in a JSON script": `{"kind": "Pod", "spec": {"containers": [{"command": ` +
		`["sh", "-c", "kube-apiserver «|--storage-backend=etcd3 »\"--address=1\" 2\u003e\u00261"]}]}}`,
}

func sides(marked string) (before, after string) {
	start, rest, _ := strings.Cut(marked, "«")
	change, end, _ := strings.Cut(rest, "»")
	before, after, _ = strings.Cut(change, "|")
	return start + before + end, start + after + end
}

func TestOnlyTheOneTokenChanges(t *testing.T) {
	for way, saved := range map[string]func(string) string{
		"plain": func(s string) string { return s },
		"CRLF":  func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		for name, marked := range manifests {
			before, after := sides(marked)
			got, edit, err := patch([]byte(saved(before)), cluster.Etcd3)
			if err != nil || string(got) != saved(after) || !strings.Contains(strings.Split(after, "\n")[edit.Line-1], "etcd3") {
				t.Errorf("%s, %s: %v, line %d of:\n%s", name, way, err, edit.Line, got)
			}
			if again, edit, err := patch(got, cluster.Etcd3); err != nil || string(again) != string(got) || edit != (cluster.Edit{}) {
				t.Errorf("%s, %s: doing it twice gave %v, %+v", name, way, err, edit)
			}
			if back, _, _ := patch(got, cluster.Etcd2); !strings.HasPrefix(name, "missing") && string(back) != saved(before) {
				t.Errorf("%s, %s: going back gave:\n%s", name, way, back)
			}
		}
	}
}

func TestStringsInJSONAreReadAsKubeletReadsThem(t *testing.T) {
	for written, want := range map[string]string{
		`http:\/\/a`: "http://a", `\\/`: `\/`, `\ud83d\ude00`: "😀", `\uD83D\uDE00`: "😀", `\ud83d`: "\ufffd",
		`\u007f\u0080 \u0085 \u2028 \ufeff\uffff\u0000`: "\x7f\u0080 \u0085 \u2028 \ufeff\uffff\x00",
	} {
		p, err := parsePod([]byte(`{"kind": "Pod", "spec": {"containers": [{"command": ["etcd", "`+written+`"]}]}}`), "etcd")
		if err != nil || p.argv[1] != want {
			t.Errorf("%s: got %+v, %v", written, p, err)
		}
	}
	p, err := parsePod([]byte(head+`  - command: [etcd, 'a\/b']`), "etcd")
	if err != nil || p.argv[1] != `a\/b` {
		t.Errorf("in YAML, got %+v, %v", p, err)
	}
	_, err = parsePod([]byte("{\n  \"kind\": \"Pod\",\n  \"spec\": {\n    \"containers\": 1\n  }\n}\n"), "etcd")
	if err == nil || !strings.HasSuffix(err.Error(), "at line 4") {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	for want, manifest := range map[string]string{
		"not a pod in YAML or JSON, at line": head + "  - command: [secret\n",
		"0 of its containers":                head + "  - command: [/start.sh, secret]\n",
		"2 of its containers":                head + "  - command: [kube-apiserver, -v]\n  - command: [kube-apiserver, -v]\n",
		"come from a variable":               head + "  - command: [sh, -c, kube-apiserver --storage-backend=etcd2 $MORE]\n",
		"not literally etcd2 or etcd3":       head + "  - command: [kube-apiserver, --storage-backend=secret]\n",
		"more than once":                     head + "  - command: [sh, -c, kube-apiserver -v || kube-apiserver -v]\n",
		"without changing something else": head + "  - command: [kube-apiserver, --storage-backend=$(B)]\n" +
			"    env: [{name: B, value: etcd2}]\n",
	} {
		_, err := parseAPIServer([]byte(manifest))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALinkIsFollowedAndNothingElseIsLeftInTheFolder(t *testing.T) {
	folder, elsewhere, saveIn := t.TempDir(), t.TempDir(), t.TempDir()
	before, after := sides(manifests["kops"])
	link, target := filepath.Join(folder, "api.manifest"), filepath.Join(elsewhere, "api")
	testenv.Must(t, os.WriteFile(target, []byte(before), 0o640))
	testenv.Must(t, os.Symlink(target, link))
	s, err := ReadAPIServer(link, nil)
	testenv.Must(t, err)
	saved, err := s.SetBackend(cluster.Etcd3, saveIn)
	testenv.Must(t, err)
	original, _ := os.ReadFile(saved)
	now, _ := os.ReadFile(target)
	info, _ := os.Stat(target)
	to, _ := os.Readlink(link)
	beside, _ := os.ReadDir(elsewhere)
	if string(original) != before || string(now) != after || info.Mode().Perm() != 0o640 || to != target || len(beside) != 1 {
		t.Errorf("mode %s, a link to %s, %d files:\n%s", info.Mode(), to, len(beside), now)
	}
	if _, err := s.SetBackend(cluster.Etcd3, saveIn); err == nil {
		t.Error("a file that had changed since it was read was overwritten")
	}
	if !slices.Equal(s.Overrides, []string{"http://a", "http://b"}) ||
		s.HealthURL(netip.MustParseAddr("10.0.0.1")) != "https://10.0.0.1:6443/healthz" {
		t.Errorf("got %+v", s)
	}
}

func TestAnEtcd3InEtcd2ModeDoesNotServeV3(t *testing.T) {
	for dir, want := range map[bool]bool{true: false, false: true} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]any{"etcdserver": "3.2.21", "node": map[string]bool{"dir": dir}})
		}))
		keyspaces, err := (&APIServer{}).AskOverride(t.Context(), server.URL)
		testenv.Must(t, err)
		if err := keyspaces.NotInV3(); (err == nil) != want {
			t.Errorf("with /registry a directory (%v): %v", dir, err)
		}
		server.Close()
	}
}

const etcdPod = head + `  - image: r.example/etcd:v3.3.10-1@sha256:00
    command: [sh, -c, 'mkdir -p /var/etcd;
      exec /usr/local/bin/etcd -name $NODE --peer-cert-file /srv/tls/me.pem --quota-backend-bytes=$Q']
    env: [{name: ETCD_DATA_DIR, value: /var/etcd/data}, {name: ETCD_SNAPSHOT_COUNT, value: 500},
      {name: Q, value: "9"}, {name: NODE, value: a}]
    volumeMounts: [{name: v, mountPath: /var/etcd/}, {name: v, mountPath: /srv/tls, subPath: tls}]
  volumes: [{name: v, hostPath: {path: /mnt/v}}]
`

func TestAnEtcdPodIsReadWithTheMastersPaths(t *testing.T) {
	e, err := parseEtcd([]byte(etcdPod))
	want := map[string]string{
		"name": "a", "data-dir": "/mnt/v/data", "peer-cert-file": "/mnt/v/tls/me.pem",
		"snapshot-count": "500", "quota-backend-bytes": "9",
	}
	if err != nil || e.Version.String() != "3.3.10" || !maps.Equal(e.Flags, want) {
		t.Errorf("got %+v, %v", e, err)
	}
	if _, err := parseEtcd([]byte(strings.Replace(etcdPod, "hostPath: {path: /mnt/v}", "emptyDir: {}", 1))); err == nil {
		t.Error("data in an emptyDir was given a place on the master")
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(etcdPod))
	for _, marked := range manifests {
		before, _ := sides(marked)
		f.Add([]byte(before))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _ = parseEtcd(raw)
		s, err := parseAPIServer(raw)
		if err != nil || s.Backend == cluster.Etcd3 {
			return
		}
		if then, err := parseAPIServer(s.patched[cluster.Etcd3]); err != nil || then.Backend != cluster.Etcd3 {
			t.Fatalf("the patched manifest gives %v:\n%s", err, s.patched[cluster.Etcd3])
		}
	})
}

func TestOnlyTheOverridesFlagNamesOverrides(t *testing.T) {
	s, err := parseAPIServer([]byte(head + "  - command: [kube-apiserver, --advertise-address=$(POD_IP), " +
		"'--audit-log-path=/a#b', '--etcd-servers-overrides=/events#http://e']\n"))
	if err != nil || !slices.Equal(s.Overrides, []string{"http://e"}) {
		t.Fatalf("got %+v, %v", s, err)
	}
	_, err = parseAPIServer([]byte(head + "  - command: [kube-apiserver, --etcd-servers-overrides=$(EVENTS)]\n"))
	if err == nil || !strings.Contains(err.Error(), "comes from a variable") {
		t.Fatalf("overrides that cannot be known gave %v", err)
	}
}
