package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/etcdtest"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

var must = testenv.Must

func TestMain(m *testing.M) {
	etcd.RunLinkedIfAsked()
	os.Exit(m.Run())
}

func places(t *testing.T, agentDir string) Places {
	at := Places{
		AgentDir: agentDir, Data: filepath.Join(agentDir, "data", "token"),
		Saved: filepath.Join(agentDir, "saved"), Scratch: filepath.Join(agentDir, "tmp"),
	}
	must(t, os.Mkdir(at.Scratch, 0o700))
	return at
}

func TestEveryVersionIsReadAndSeenToBeHeld(t *testing.T) {
	for _, version := range append([]string{"2.3.8"}, etcdtest.V3Versions...) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			running, at := etcdtest.Start(t, version, etcd.Seed{}), places(t, t.TempDir())
			var m *Member
			testenv.Eventually(t, time.Minute, func() (err error) { // until the cluster has decided on its version
				m, err = Search{DataDir: running.Config.DataDir}.Find(t.Context())
				if err == nil && m.DataVersion != cluster.MustVersion(version).MinorOnly() {
					err = errors.New("the data's version is " + m.DataVersion.String())
				}
				return err
			})
			if m.Self.Name != "a" || m.Self.DirectURL(m.Schemes.Client, m.Self.Real.Client) != running.Config.ClientURL || m.Cluster == 0 {
				t.Errorf("got %+v", m)
			}
			if err := m.Check(at); err == nil || !strings.Contains(err.Error(), "still holds") {
				t.Errorf("while it runs: %v", err)
			}
			running.Process.Stop(0)
			must(t, errors.Join(m.Check(at), m.Take(t.Context(), at)))
			running.Config.DataDir = at.Data
			running.Run(t)
		})
	}
}

// Each case is the old directory as a crash leaves it after one more step.
func TestAnInterruptedMoveIsFinished(t *testing.T) {
	const log = "wal/0-0.wal"
	for name, files := range map[string][]string{
		"not begun":         {"old/member/" + log},
		"set aside":         {"old/member.before-adoption/" + log},
		"blocked":           {"old/member.before-adoption/" + log, "old/member"},
		"moved":             {"data/token/member/" + log, "old/member"},
		"removed":           {"data/token/member/" + log},
		"done":              {"data/token/member/" + log, "old"},
		"the pod came back": {"old/member.before-adoption/" + log, "old/member/wal/empty.wal"},
		"with more in it":   {"old/member/" + log, "old/lost+found/x"},
	} {
		agentDir := t.TempDir()
		for _, file := range files {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(agentDir, file)), 0o700))
			must(t, os.WriteFile(filepath.Join(agentDir, file), []byte("the data"), 0o600))
		}
		m, at := &Member{Format: cluster.Format, DataDir: filepath.Join(agentDir, "old")}, places(t, agentDir)
		err := m.Take(t.Context(), at)
		data, _ := os.ReadFile(filepath.Join(at.Data, "member", log))
		saved, _ := Load(agentDir)
		blocked := os.MkdirAll(filepath.Join(m.DataDir, "member"), 0o700) != nil
		if err != nil || string(data) != "the data" || !saved.Taken || !blocked {
			t.Errorf("%s: %v; the log holds %q; or an etcd could start in the old place", name, err, data)
		}
	}
}

func TestWhatAnEarlierAdoptionLeftIsNotRunAgain(t *testing.T) {
	for _, leftover := range []string{"old/member.before-adoption", "data/token/member"} {
		agentDir := t.TempDir()
		must(t, os.MkdirAll(filepath.Join(agentDir, "old/member/wal"), 0o700))
		must(t, os.MkdirAll(filepath.Join(agentDir, leftover), 0o700))
		err := (&Member{DataDir: filepath.Join(agentDir, "old")}).Check(places(t, agentDir))
		if err == nil || !strings.Contains(err.Error(), leftover+" is left") {
			t.Errorf("%s gave %v", leftover, err)
		}
	}
}

func TestNoClientLosesItsEndpoint(t *testing.T) {
	const own = "192.0.2.1"
	for _, c := range []struct{ advertised, listen, want string }{
		{"https://192.0.2.1:2379", "https://192.0.2.1:2379", "[]"},
		{"https://192.0.2.1:2379", "https://$(POD_IP):2379,https://:2379", "[]"},
		{"https://127.0.0.1:2379", "https://0.0.0.0:2379,https://localhost:2379", "[https://0.0.0.0:2379]"},
		{"https://192.0.2.1:2379", "https://[::1]:2379,https://a-name:4001", "[https://[::1]:2379 https://192.0.2.1:4001]"},
		{"https://192.0.2.1:2379", "https://192.0.2.1:2379,http://127.0.0.1:2379", "[http://127.0.0.1:2379]"},
		{"https://192.0.2.1:2379", "https://192.0.2.1:2379,unix://etcd.sock:0", "no unix sockets"},
		{"https://192.0.2.1:2379", "https://192.0.2.1:2379,http://192.0.2.1:2379", "both http and https"},
		{"http://127.0.0.1:2379", "http://127.0.0.1:2379,https://192.0.2.1:2379",
			"set its advertise-client-urls to https://192.0.2.1:2379"},
		{"http://127.0.0.1:4001", "http://127.0.0.1:4001,https://192.0.2.1:2379",
			"set its advertise-client-urls to https://192.0.2.1:2379"},
	} {
		main, err := parseURL(c.advertised)
		must(t, err)
		m := Member{
			Self:       cluster.Node{Real: cluster.Ports{Client: main.port}},
			advertised: []string{c.advertised}, flags: map[string]string{"listen-client-urls": c.listen},
		}
		m.Schemes.Client = main.scheme
		err = m.KeepClients(netip.MustParseAddr(own))
		if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && fmt.Sprint(m.Listen) != c.want {
			t.Errorf("%+v: got %v, %v", c, m.Listen, err)
		}
	}
}

// Each case is the log's directory as a crash leaves it after one more step.
func TestAnInterruptedMoveOfTheLogIsFinished(t *testing.T) {
	const first, second, moved = "log/1.wal", "log/2.wal", "log/token/wal/"
	for name, files := range map[string][]string{
		"not begun":       {"old/member/snap/db", first, second},
		"with an old log": {"old/member/snap/db", "old/member/wal/0.wal", first, second},
		"data moved":      {"data/token/member/snap/db", "old", first, second},
		"half moved":      {"data/token/member/snap/db", "old", "log/" + etcd.LogNotice, moved + "1.wal", second},
		"not linked":      {"data/token/member/snap/db", "old", "log/" + etcd.LogNotice, moved + "1.wal", moved + "2.wal"},
		"the disk away":   {"data/token/member/snap/db", "old"},
	} {
		agentDir := t.TempDir()
		for _, file := range files {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(agentDir, file)), 0o700))
			must(t, os.WriteFile(filepath.Join(agentDir, file), nil, 0o600))
		}
		m, at := &Member{Format: cluster.Format, DataDir: filepath.Join(agentDir, "old")}, places(t, agentDir)
		m.WALDir = filepath.Join(agentDir, "log")
		err := errors.Join(m.Take(t.Context(), at), m.Take(t.Context(), at))
		logs, _ := fs.Glob(os.DirFS(etcd.LogPath(at.Data)), "*")
		left, _ := fs.Glob(os.DirFS(m.WALDir), "*.wal")
		if name == "the disk away" {
			if err == nil || m.Taken {
				t.Errorf("a member was taken without its log")
			}
		} else if err != nil || fmt.Sprint(logs, left) != "[1.wal 2.wal] ["+etcd.LogNotice+"]" {
			t.Errorf("%s: %v; the log is %v, and %v are left", name, err, logs, left)
		}
	}
}

func TestANoteOfFormat1StillOpens(t *testing.T) {
	m := Member{DataDir: "/var/lib/etcd"}
	must(t, m.readSeen("testdata"))
	if m.WALDir != "/mnt/log/wal" || m.TLS.ServerCert != "/etc/etcd/server.pem" || fmt.Sprint(m.Flags) != "[{snapshot-count 10000}]" {
		t.Errorf("got %+v", m)
	}
	other := Member{DataDir: "/var/lib/etcd-events"}
	if must(t, other.readSeen("testdata")); other.flags != nil {
		t.Error("the note of another member was used")
	}
}

func FuzzProcessFlags(f *testing.F) {
	const args = "-name a --debug --quota-backend-bytes -1 --data-dir=/a=b"
	const environment = "ETCD_NAME=b ETCD_WAL_DIR=/w ETCD_ROOT_PASSWORD=x HOME=/ ETCD_CORS="
	got := fmt.Sprint(parseFlags(strings.Fields(args), strings.Fields(environment)))
	if got != "map[data-dir:/a=b debug:true name:a quota-backend-bytes:-1 wal-dir:/w]" {
		f.Error(got)
	}
	f.Add(args, environment)
	f.Fuzz(func(t *testing.T, args, environment string) {
		for name, value := range parseFlags(strings.Split(args, " "), strings.Split(environment, " ")) {
			if value == "" || strings.Contains(name, "password") {
				t.Fatalf("kept %q=%q", name, value)
			}
		}
	})
}

func TestTheMachinesOwnNameOnLoopbackIsNoAddress(t *testing.T) {
	for at, want := range map[string]bool{"127.0.1.1": false, "127.0.0.1": false, "::1": false, "192.0.2.1": true} {
		if m := (Member{Self: cluster.Node{Host: "master", ByName: true, Address: netip.MustParseAddr(at)}}); m.HasAddress() != want {
			t.Errorf("%s: want %t", at, want)
		}
	}
}

func TestAPodThatDoesNotStopIsPutBack(t *testing.T) {
	running, at := etcdtest.Start(t, "2.3.8", etcd.Seed{}), places(t, t.TempDir())
	m := &Member{Format: cluster.Format, DataDir: running.Config.DataDir, Manifest: filepath.Join(t.TempDir(), "etcd.yaml")}
	must(t, os.WriteFile(m.Manifest, []byte("the pod"), 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	err := m.Take(ctx, at)
	pod, _ := os.ReadFile(m.Manifest)
	if saved, _ := Load(at.AgentDir); err == nil || string(pod) != "the pod" || saved != nil || !running.Health(t.Context()).Serving {
		t.Errorf("got %v, %q, %+v", err, pod, saved)
	}
}

func TestEtcdManagersOwnStateFiles(t *testing.T) {
	dir := os.Getenv("PILOT_TEST_ETCD_MANAGER")
	if dir == "" {
		t.Skip("needs files that etcd-manager wrote: set PILOT_TEST_ETCD_MANAGER")
	}
	for sample, want := range map[string]string{"v2": "2.3.8", "v3": "3.5.36"} {
		var m Member
		version, err := m.readManagerState(filepath.Join(dir, sample))
		if err != nil || version.String() != want || len(m.Token) != 22 {
			t.Errorf("%s: %s, %q, %v", sample, version, m.Token, err)
		}
	}
}

func TestFormat1StillOpens(t *testing.T) {
	m, err := Load("testdata")
	must(t, err)
	agentDir := t.TempDir()
	must(t, m.Save(agentDir))
	var before, after map[string]json.RawMessage
	for dir, into := range map[string]*map[string]json.RawMessage{"testdata": &before, agentDir: &after} {
		raw, _ := os.ReadFile(memberFile(dir))
		must(t, json.Unmarshal(raw, into))
	}
	for field, value := range before {
		if string(after[field]) != string(value) {
			t.Errorf("%s is read back as %s", field, after[field])
		}
	}
}

func FuzzManagerState(f *testing.F) {
	const state = "\x12\x05\x2a\x03abc\x1a\x063.5.36"
	for raw, ok := range map[string]bool{
		state: true, state + "\x20\x01": false, state[:9]: false, strings.Replace(state, "abc", "../", 1): false,
		strings.Replace(state, "abc", "a.3", 1): true, // a member that joined under agents
	} {
		if _, _, err := parseManagerState([]byte(raw)); (err == nil) != ok {
			f.Errorf("%q gave %v", raw, err)
		}
		f.Add([]byte(raw))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if dir, _, err := parseManagerState(raw); err == nil && (dir.Token() == "" || strings.Contains(string(dir), "/")) {
			t.Fatalf("the directory is %q", dir)
		}
	})
}
