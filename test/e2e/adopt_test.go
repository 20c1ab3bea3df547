package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/pki"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// unmanaged runs a master's member by hand, and returns what stops it.
func (w world) unmanaged(a *rig.Agent, version, dir string, host func(*rig.Agent) string, flags ...string) (stop func()) {
	scheme, _, _ := strings.Cut(a.URL(), ":")
	var peers []string
	for _, peer := range w.Agents {
		peers = append(peers, fmt.Sprintf("%s=%s://%s:2380", peer.Name, scheme, host(peer)))
	}
	args := slices.Concat(a.Wrap, []string{
		testenv.Etcd(w.t, version), "--name", string(a.Name), "--data-dir", dir, "--initial-cluster", strings.Join(peers, ","),
		"--listen-client-urls", a.URL(), "--advertise-client-urls", fmt.Sprintf("%s://%s:%d", scheme, host(a), a.Port),
		"--listen-peer-urls", fmt.Sprintf("%s://%s:2380", scheme, a.Address),
		"--initial-advertise-peer-urls", fmt.Sprintf("%s://%s:2380", scheme, host(a)),
	}, flags)
	ctx, cancel := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(w.t, cmd.Start())
	stop = func() { cancel(); _ = cmd.Wait() }
	w.t.Cleanup(stop)
	return stop
}

// rejoins waits until a write goes through a member that is run by hand.
func (w world) rejoins(a *rig.Agent, version string) {
	w.t.Helper()
	client, err := etcd.Dial(a.URL(), cluster.MustVersion(version), w.TLS)
	must(w.t, err)
	defer client.Close()
	w.eventually(func() error { return client.Barrier(w.t.Context()) })
}

func byAddress(a *rig.Agent) string { return a.Address.String() }

// turnedAway starts an agent that must exit at once, and print a text.
func (w world) turnedAway(a *rig.Agent, saying string) {
	w.t.Helper()
	_, err := w.Run(append([]string{"agent"}, a.Args()...)...)
	contains(w.t, fmt.Sprint(err), "exit status 1", saying)
}

func (w world) listing(dir string) (all string) {
	must(w.t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all += fmt.Sprintln(path, info.Size(), info.ModTime())
		}
		return err
	}))
	return all
}

func TestADataDirectoryIsAdoptedOrLeftUntouched(t *testing.T) {
	needs(t, etcd2)
	w := empty(t, rig.Options{Insecure: true})
	foreign := another(t, rig.Options{Insecure: true})
	old := func(a *rig.Agent) string { return filepath.Join(a.Dir, "old") }
	var stops []func()
	for _, a := range []*rig.Agent{w.add(), w.add(), w.add()} {
		a.Port, a.Unnamed, a.Flags = 4001, true, []string{"--adopt-data-dir", old(a)}
		stops = append(stops, w.unmanaged(a, etcd2, old(a), byAddress))
	}
	other := foreign.add()
	stopOther := foreign.unmanaged(other, etcd2, old(other), byAddress)
	w.serves(cluster.V2)
	foreign.serves(cluster.V2)
	stopOther()
	a, b := w.Agents[0], w.Agents[1]
	data, writer := w.load(cluster.V2, 50), w.write(cluster.V2)

	w.put("control/etcd-cluster-spec", `{"memberCount": 3, "etcdVersion": "`+linked+`"}`)
	w.turnedAway(a, "is of etcd 2.3, and the spec says "+linked)
	w.put("control/etcd-cluster-spec", `{"memberCount": 3, "etcdVersion": "2.3.8"}`)
	w.turnedAway(a, "another process still holds the data")
	stops[0]()
	before, binaries := w.listing(old(a)), a.EtcdDirs
	a.EtcdDirs = []string{a.Dir}
	w.turnedAway(a, "neither etcd 2.3.8 nor a later patch")
	a.EtcdDirs, a.Flags = binaries, append(a.Flags, "--name", "etcd-z")
	w.turnedAway(a, "belongs to the member etcd-a")
	equal(t, "the data", w.listing(old(a)), before)
	a.Flags = a.Flags[:2]
	w.start(a)
	equal(t, "the number still to adopt", len(w.becomes(cluster.Forming, cluster.CodeAdoptionIncomplete).Unmanaged), 2)

	before, b.Flags[1] = w.listing(old(other)), old(other)
	w.turnedAway(b, "is of another cluster")
	equal(t, "the other cluster's data", w.listing(old(other)), before)
	b.Flags[1] = old(b)

	// A change of version waits for the last master, and an agent that restarts meanwhile runs its member without the store.
	w.put("control/etcd-version", linked)
	w.S3.Intercept(unavailable)
	w.restart(a)
	w.serves(cluster.V2)
	w.S3.Intercept(nil)
	stops[1]()
	w.start(b)
	s := w.until(func(s cluster.Status) bool { return len(s.Unmanaged) == 1 && s.Members[1].Healthy })
	equal(t, "the version", s.Version.String(), etcd2)
	stops[2]()
	w.start(w.Agents[2])
	w.run("wait", "--version", linked)
	w.holds(cluster.V3, data, w.acknowledged(writer))
	w.restart(w.Agents...)
	w.run("wait")
	w.holds(cluster.V3, data)
}

func TestNoEmptyClusterFormsIfAMasterIsLostBeforeItsAdoptionIsOnRecord(t *testing.T) {
	needs(t, etcd2)
	w := empty(t, rig.Options{Insecure: true})
	a := w.add()
	old := filepath.Join(a.Dir, "old")
	stop := w.unmanaged(a, etcd2, old, byAddress)
	w.serves(cluster.V2)
	stop()
	w.run("init", "--members", "1", "--version", etcd2)

	records := make(chan string, 100)
	w.onRecord("", func(rw http.ResponseWriter, record string, _ func(http.ResponseWriter)) {
		records <- record
		unavailable(rw, nil, nil)
	})
	a.Unnamed, a.Flags = true, []string{"--adopt-data-dir", old}
	w.start(a)
	await(w, records)
	must(t, a.Wipe())
	w.S3.Intercept(nil)
	a.Unnamed, a.Flags = false, nil
	w.start(a)
	w.becomes(cluster.Blocked, cluster.CodeEarlierMarker)
}

func TestTheWayBackFromAnAdoption(t *testing.T) {
	slow(t)
	needs(t, "3.4.16")
	w := empty(t, rig.Options{Insecure: true})
	old := func(a *rig.Agent) string { return filepath.Join(a.Dir, "old") }
	var stops []func()
	for _, a := range []*rig.Agent{w.add(), w.add(), w.add()} {
		a.Unnamed, a.Flags = true, []string{"--adopt-data-dir", old(a)}
		stops = append(stops, w.unmanaged(a, "3.4.16", old(a), byAddress))
	}
	w.serves(cluster.V3)
	w.run("init", "--members", "3", "--version", "3.4.16")
	writer := w.write(cluster.V3)
	for i, a := range w.Agents {
		stops[i]()
		w.start(a)
		w.until(func(s cluster.Status) bool { return len(s.Members) == 3 && s.Members[i].Healthy })
	}
	w.run("pause")
	for _, a := range w.Agents {
		await(w, a.Signal(syscall.SIGTERM))
		adopted, err := filepath.Glob(filepath.Join(a.DataDir(), "data", "adopted-*"))
		must(t, errors.Join(err, os.Remove(old(a))))
		must(t, os.Rename(adopted[0], old(a)))
		w.unmanaged(a, "3.4.16", old(a), byAddress)
		w.rejoins(a, "3.4.16")
	}
	w.holds(cluster.V3, w.acknowledged(writer))
}

func TestEtcdManagersMembersAreAdoptedInPlace(t *testing.T) {
	needs(t, "3.5.36", "3.6.17")
	const token = "-lB7TTbjcOCEJ2PU3LPi_w"
	w := empty(t, rig.Options{})
	named := func(a *rig.Agent) string { return string(a.Name) + suffix }
	hosts := "127.0.0.1 localhost\n# Begin host entries managed by etcd-manager[etcd] - do not edit\n"
	for range 3 {
		a := w.add()
		hosts += fmt.Sprintf("%s\t%s\n", a.Address, named(a))
	}
	hosts += "# End host entries managed by etcd-manager[etcd]\n"
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	state := string(slices.Concat(field(2, field(5, []byte(token))), field(3, []byte("3.5.36"))))
	run := func(a *rig.Agent) func() {
		keeper, err := pki.NewKeeper(w.PKI(), filepath.Join(a.DataDir(), "pki", token),
			pki.Identity{Name: string(a.Name), Hosts: []string{named(a)}, Address: a.Address}, time.Hour)
		must(t, err)
		f := keeper.Files()
		return w.unmanaged(a, "3.5.36", filepath.Join(a.DataDir(), "data", token), named, "--client-cert-auth", "--peer-client-cert-auth",
			"--cert-file", f.ServerCert, "--key-file", f.ServerKey, "--trusted-ca-file", f.ClientCA,
			"--peer-cert-file", f.PeerCert, "--peer-key-file", f.PeerKey, "--peer-trusted-ca-file", f.PeerCA)
	}
	var stops []func()
	for _, a := range w.Agents {
		w.writeFile(a.HostsFile(), hosts)
		w.writeFile(filepath.Join(a.DataDir(), "state"), state)
		w.ownHosts(a)
		a.Unnamed, stops = true, append(stops, run(a))
	}
	w.put("control/etcd-cluster-spec", `{"memberCount": 3, "etcdVersion": "3.5.36"}`)
	w.put("control/etcd-cluster-created", `{"timestamp": 1}`)
	w.serves(cluster.V3)
	a, data, writer := w.Agents[0], w.load(cluster.V3, 50), w.write(cluster.V3)
	w.turnedAway(a, "stop etcd-manager on this master")
	for i, a := range w.Agents {
		stops[i]()
		w.start(a)
		w.until(func(s cluster.Status) bool {
			return len(s.Members) == 3 && len(s.Unmanaged) == 2-i && s.Members[i].Healthy
		})
	}
	w.run("wait")
	w.hostsAreRight(w.Agents...)

	// The way back is open until the first operation.
	await(w, a.Signal(syscall.SIGTERM))
	equal(t, "etcd-manager's state", w.readFile(filepath.Join(a.DataDir(), "state")), state)
	stop := run(a)
	w.rejoins(a, "3.5.36")
	stop()
	w.start(a)
	w.run("wait")
	w.run("set-version", "3.6.17")
	w.holds(cluster.V3, data, w.acknowledged(writer))
	_, err := os.Stat(filepath.Join(a.DataDir(), "state"))
	equal(t, "the absence of a state that is no longer true", os.IsNotExist(err), true)
}
