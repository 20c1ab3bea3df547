package e2e

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// kubelet stands in for one master's kubelet: it runs what is in a folder, restarts it when it ends or its
// file changes, and stops it when the file goes. In place of mounts, it rewrites paths.
type kubelet struct {
	world
	master *rig.Agent
	folder string
	// programs has what to run for each image's program. A pod with another is passed over.
	programs map[string]string
}

func (w world) kubelet(master *rig.Agent, programs map[string]string) kubelet {
	k := kubelet{w, master, filepath.Join(master.Dir, "manifests"), programs}
	must(w.t, os.Mkdir(k.folder, 0o755))
	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	w.t.Cleanup(func() { cancel(); all.Wait() })
	all.Go(func() {
		slots := map[string]*sync.Mutex{}
		for pods := map[string]context.CancelFunc{}; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			wanted := map[string]bool{}
			files, _ := filepath.Glob(filepath.Join(k.folder, "[^.]*"))
			for _, file := range files {
				raw, _ := os.ReadFile(file)
				wanted[string(raw)] = true
				if pods[string(raw)] == nil {
					var life context.Context
					life, pods[string(raw)] = context.WithCancel(ctx)
					slot := cmp.Or(slots[file], &sync.Mutex{})
					slots[file] = slot
					all.Go(func() {
						slot.Lock() // as with kubelet, a pod starts once the one that it replaces has ended
						defer slot.Unlock()
						k.keepRunning(life, raw)
					})
				}
			}
			for manifest, stop := range pods {
				if !wanted[manifest] {
					stop()
					delete(pods, manifest)
				}
			}
		}
	})
	return k
}

func (k kubelet) keepRunning(ctx context.Context, manifest []byte) {
	var pod struct {
		Spec struct {
			Containers []struct {
				Image        string
				Command      []string
				Env          []struct{ Name, Value string }
				VolumeMounts []map[string]string `yaml:"volumeMounts"`
			}
			Volumes []struct {
				Name     string
				HostPath struct{ Path string } `yaml:"hostPath"`
			}
		}
	}
	if yaml.Unmarshal(manifest, &pod) != nil || len(pod.Spec.Containers) == 0 {
		return
	}
	c := pod.Spec.Containers[0]
	name, _, _ := strings.Cut(path.Base(c.Image), ":")
	paths := []string{"/usr/local/bin/" + name, k.programs[name]}
	for _, mount := range c.VolumeMounts {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == mount["name"] {
				paths = append(paths, mount["mountPath"], volume.HostPath.Path)
			}
		}
	}
	onHost, args, env := strings.NewReplacer(paths...), slices.Clone(k.master.Wrap), []string{"PATH=" + os.Getenv("PATH")}
	for _, word := range c.Command {
		if word == name {
			word = k.programs[name]
		}
		args = append(args, onHost.Replace(word))
	}
	for _, variable := range c.Env {
		env = append(env, variable.Name+"="+onHost.Replace(variable.Value))
	}
	for k.programs[name] != "" && ctx.Err() == nil {
		log, _ := os.OpenFile(filepath.Join(k.master.Dir, name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		fmt.Fprintln(log, "kubelet: starting")
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = env, k.master.Dir, log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 2*time.Second
		_, _ = cmd.Run(), log.Close()
		select {
		case <-ctx.Done():
		case <-time.After(3 * time.Second):
		}
	}
}

func (k kubelet) apiServerStarts() int {
	log, _ := os.ReadFile(filepath.Join(k.master.Dir, "kube-apiserver.log"))
	return strings.Count(string(log), "kubelet: starting")
}

// writeFile puts a file in place whole, so that no half of a manifest is run.
func (w world) writeFile(path, content string) string {
	w.t.Helper()
	temporary := filepath.Join(filepath.Dir(path), ".new")
	must(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(w.t, os.WriteFile(temporary, []byte(content), 0o644))
	must(w.t, os.Rename(temporary, path))
	return path
}

func (w world) readFile(path string) string {
	w.t.Helper()
	content, err := os.ReadFile(path)
	must(w.t, err)
	return string(content)
}

// apiserverFlags are all that a real kube-apiserver needs besides its etcd.
func (w world) apiserverFlags(a *rig.Agent) []string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(w.t, err)
	der, _ := x509.MarshalECPrivateKey(key)
	signing := w.writeFile(filepath.Join(a.Dir, "sa.key"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	return []string{
		"--advertise-address=" + a.Address.String(), "--bind-address=" + a.Address.String(),
		"--secure-port=6443", "--cert-dir=" + filepath.Join(a.Dir, "certs"),
		"--endpoint-reconciler-type=none", "--service-account-issuer=test",
		"--service-account-key-file=" + signing, "--service-account-signing-key-file=" + signing,
		"--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file=" + w.writeFile(filepath.Join(a.Dir, "tokens"), "open,admin,1,system:masters\n"),
	}
}

func (w world) kubectlCommand(a *rig.Agent, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), testenv.Program(w.t, "kubectl"),
		append([]string{"--server", fmt.Sprintf("https://%s:6443", a.Address), "--token", "open", "--insecure-skip-tls-verify"}, args...)...)
	cmd.Env, cmd.SysProcAttr = []string{"HOME=" + a.Dir}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// kubectl runs a command until it succeeds, and returns what it printed.
func (w world) kubectl(a *rig.Agent, args ...string) string {
	w.t.Helper()
	var out []byte
	landed, again := map[string]string{"create": "already exists", "delete": "not found"}[args[0]], false
	w.eventually(func() (err error) {
		out, err = w.kubectlCommand(a, append(args, "--request-timeout=20s")...).CombinedOutput()
		if err != nil && (!again || landed == "" || !strings.Contains(string(out), landed)) { // an earlier try may have landed unanswered
			again = true
			time.Sleep(time.Second / 2)
			return fmt.Errorf("kubectl %v: %s", args, out)
		}
		return nil
	})
	return strings.TrimSpace(string(out))
}
