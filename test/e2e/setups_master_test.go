package e2e

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/test/rig"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// The helpers in this file lay out masters as people have them before adoption.

const (
	// The addresses of a test's own network.
	nodeIP, secondIP = "10.77.0.1", "10.77.0.2"
	serviceName      = "etcd.kube-system.svc"
	etcd35           = "3.5.36"
	// inPod is where a pod sees its master's directory.
	inPod = "/in-pod"
)

// isolated runs a test again in a network and among mounts of its own, where 127.0.0.1 and 0.0.0.0 are its
// alone and it may mount disks. It reports whether this is that run.
func isolated(t *testing.T) bool {
	t.Helper()
	needs(t, etcd2, "3.4.16", etcd35)
	if !inOwnNetwork(t) {
		return false
	}
	for _, address := range []string{nodeIP, secondIP} {
		must(t, exec.Command(testenv.Program(t, "ip"), "address", "add", address, "dev", "lo").Run())
	}
	return true
}

// mountDisk puts an empty file system at dir.
func (w world) mountDisk(dir string) (unmount func()) {
	must(w.t, os.MkdirAll(dir, 0o700))
	must(w.t, syscall.Mount("disk", dir, "tmpfs", 0, "mode=0700"))
	unmount = sync.OnceFunc(func() { must(w.t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	w.t.Cleanup(unmount)
	return unmount
}

// certificate stands for one that another tool has made, with an RSA key.
type certificate struct {
	*x509.Certificate
	key *rsa.PrivateKey
	// chain is what its file holds: itself, and then any intermediate CA.
	chain []byte
}

func (w world) sign(template *x509.Certificate, by *certificate) *certificate {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(w.t, err)
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0), true
	by = cmp.Or(by, &certificate{Certificate: template, key: key})
	der, err := x509.CreateCertificate(rand.Reader, template, by.Certificate, key.Public(), by.key)
	must(w.t, err)
	c := &certificate{key: key, chain: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	c.Certificate, err = x509.ParseCertificate(der)
	must(w.t, err)
	if !bytes.Equal(by.RawIssuer, by.RawSubject) {
		c.chain = append(c.chain, by.chain...)
	}
	return c
}

// authority makes a root CA, or with a parent an intermediate one.
func (w world) authority(name string, parent *certificate) *certificate {
	return w.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign}, parent)
}

func (w world) leaf(by *certificate, name string, hosts ...string) *certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return w.sign(template, by)
}

func (c *certificate) keyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(c.key)})
}

func (w world) savePair(c *certificate, certPath, keyPath string) {
	w.writeFile(certPath, string(c.chain))
	w.writeFile(keyPath, string(c.keyPEM()))
}

// clientOf is a client with a certificate from a CA, that trusts only root.
func (w world) clientOf(root, by *certificate, name string) *tls.Config {
	c := w.leaf(by, name)
	pair, err := tls.X509KeyPair(c.chain, c.keyPEM())
	must(w.t, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(root.Certificate)
	return config
}

// master is a master whose etcd no agent runs yet.
type master struct {
	world
	*rig.Agent
	version string
	// flags are its etcd's, with paths in inPod.
	flags map[string]string
	// clients are those that it served, and must go on serving.
	clients []oldClient
}

// oldClient dials one URL. With overHTTP it asks for the version, and otherwise it writes.
type oldClient struct {
	url      string
	tls      *tls.Config
	overHTTP bool
}

// newMaster has kubeadm's flags, and with a CA, kubeadm's certificates in its directory pki, which is also the agent's.
func (w world) newMaster(version, address string, root, issuer *certificate) *master {
	m := &master{world: w, Agent: w.add(), version: version}
	m.Address, m.Unnamed = netip.MustParseAddr(address), true
	peer := strings.Replace(m.URL(), ":2379", ":2380", 1)
	m.flags = map[string]string{
		"name": string(m.Name), "data-dir": inPod + "/etcd", "listen-client-urls": m.URL(), "advertise-client-urls": m.URL(),
		"listen-peer-urls": peer, "initial-advertise-peer-urls": peer, "initial-cluster": string(m.Name) + "=" + peer,
	}
	if root == nil {
		m.clients = []oldClient{{url: m.URL()}}
		return m
	}
	m.savePair(root, m.in("pki/ca.crt"), m.in("pki/ca.key"))
	for side, stem := range map[string]string{"": "server", "peer-": "peer"} {
		m.savePair(w.leaf(issuer, "member", address, "127.0.0.1", serviceName), m.in("pki/"+stem+".crt"), m.in("pki/"+stem+".key"))
		maps.Copy(m.flags, map[string]string{
			side + "cert-file": inPod + "/pki/" + stem + ".crt", side + "key-file": inPod + "/pki/" + stem + ".key",
			side + "trusted-ca-file": inPod + "/pki/ca.crt", side + "client-cert-auth": "true",
		})
	}
	byName := w.TLS.Clone()
	byName.ServerName = serviceName
	m.Flags = []string{"--pki-dir", m.in("pki")}
	m.clients = []oldClient{{url: m.URL(), tls: w.TLS}, {url: m.URL(), tls: byName, overHTTP: true}}
	return m
}

// secureWorld has one CA, and a client of it in place of the rig's own.
func secureWorld(t *testing.T) (world, *certificate) {
	w := empty(t, rig.Options{})
	ca := w.authority("etcd-ca", nil)
	w.TLS = w.clientOf(ca, ca, "kube-apiserver")
	return w, ca
}

func soleSecureMaster(t *testing.T) (*master, *certificate) {
	w, ca := secureWorld(t)
	w.run("init", "--members", "1", "--version", etcd35)
	return w.newMaster(etcd35, nodeIP, ca, ca), ca
}

func solePlainMaster(t *testing.T, version string) *master {
	w := empty(t, rig.Options{Insecure: true})
	w.run("init", "--members", "1", "--version", version)
	return w.newMaster(version, nodeIP, nil, nil)
}

func (m *master) in(path string) string { return filepath.Join(m.Dir, path) }
func (m *master) manifest() string      { return m.in("manifests/etcd.yaml") }
func (m *master) give(flags ...string)  { m.Flags = append(m.Flags, flags...) }

func (m *master) etcdArgs() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(m.flags)) {
		args = append(args, "--"+name+"="+m.flags[name])
	}
	return args
}

// runPod runs its etcd as a static pod, which the agent is to adopt.
func (m *master) runPod() {
	m.kubelet(m.Agent, map[string]string{"etcd": testenv.Etcd(m.t, m.version)})
	m.writeFile(m.manifest(), fmt.Sprintf("apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command:\n    - etcd\n    - %s\n"+
		"    image: etcd:%s\n    volumeMounts: [{mountPath: %s, name: host}]\n  volumes: [{name: host, hostPath: {path: %s}}]\n",
		strings.Join(m.etcdArgs(), "\n    - "), m.version, inPod, m.Dir))
	m.give("--adopt-manifest", m.manifest())
}

// runUnit runs its etcd as systemd would, with the listen flags in the environment, and returns what stops it.
func (m *master) runUnit() (stop func()) {
	cmd := exec.Command(testenv.Etcd(m.t, m.version))
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	for name, value := range m.flags {
		value = strings.ReplaceAll(value, inPod, m.Dir)
		if strings.HasPrefix(name, "listen-") {
			cmd.Env = append(cmd.Env, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
		} else {
			cmd.Args = append(cmd.Args, "--"+name+"="+value)
		}
	}
	must(m.t, cmd.Start())
	stop = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	m.t.Cleanup(stop)
	return stop
}

// servesItsClients waits until each old client gets through, on a new connection.
func (m *master) servesItsClients() {
	m.t.Helper()
	for _, c := range m.clients {
		m.eventually(func() error {
			if err := c.dial(cluster.MustVersion(m.version)); err != nil {
				return fmt.Errorf("the client of %s: %w", c.url, err)
			}
			return nil
		})
	}
}

func (c oldClient) dial(version cluster.Version) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if c.overHTTP {
		if !answers(c.tls, c.url) {
			return errors.New("no answer")
		}
		return nil
	}
	client, err := etcd.Dial(c.url, version, c.tls)
	if err != nil {
		return err
	}
	defer client.Close()
	if version.IsV2() {
		return client.PutV2(ctx, "/registry/served", "x", false, 0)
	}
	_, err = client.V3.Put(ctx, "/registry/served", "x")
	return err
}

// refusal starts the agent, which must exit and print the texts, and leave the member's files and its pod alone.
func (m *master) refusal(saying ...string) string {
	m.t.Helper()
	names := func() (all []string) {
		for _, pattern := range []string{
			"manifests/*", "etcd", "etcd/*", "etcd/member/*", "log-disk/*/*.wal", "data/data/*", "data/pilot-adopted.json",
		} {
			found, _ := filepath.Glob(m.in(pattern))
			all = append(all, found...)
		}
		return all
	}
	before := names()
	_, err := m.Run(append([]string{"agent"}, m.Args()...)...)
	_, said, _ := strings.Cut(fmt.Sprint(err), "exit status 1\n")
	contains(m.t, cmp.Or(said, fmt.Sprint("not refused: ", err)), saying...)
	equal(m.t, "the member's files", fmt.Sprint(names()), fmt.Sprint(before))
	return said
}

var (
	commandInCure = regexp.MustCompile(`run "([^"]+)"`)
	flagsInCure   = regexp.MustCompile(`(?:give|add) "(--[^"]+)"`)
)

// follow does word for word what a refusal says: it runs the command in it, and gives the agent the flags in it.
func (m *master) follow(refusal string) {
	m.t.Helper()
	command, flags := commandInCure.FindStringSubmatch(refusal), flagsInCure.FindStringSubmatch(refusal)
	if command == nil && flags == nil {
		m.t.Fatalf("there is no cure in: %s", refusal)
	}
	if command != nil {
		cmd := exec.Command("sh", "-c", command[1])
		etcdctlDir := filepath.Join(testenv.Root(), ".cache/conda/etcd-3.4.16/bin")
		cmd.Env = []string{"PATH=" + filepath.Dir(program) + ":" + etcdctlDir + ":" + os.Getenv("PATH")}
		if out, err := cmd.CombinedOutput(); err != nil {
			m.t.Fatalf("%s: %v: %s", command[1], err, out)
		}
	}
	if flags != nil {
		m.give(strings.Fields(flags[1])...)
	}
}

// adopt starts the agent of a sole member, and sees that it takes backups and serves the old clients.
func (m *master) adopt() {
	m.t.Helper()
	m.start(m.Agent)
	m.run("wait")
	m.run("backup", "now")
	m.servesItsClients()
}

// throughTheForwarder does what makes a new generation, and has the old clients dial while
// that is still on the standby ports.
func (m *master) throughTheForwarder(version string, args ...string) {
	m.t.Helper()
	held, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	hold, letGo := sync.OnceFunc(func() { close(held) }), sync.OnceFunc(func() { close(release) })
	defer letGo()
	m.S3.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		var record cluster.Record
		if strings.HasSuffix(r.URL.Path, "record.json") && json.Unmarshal(body, &record) == nil &&
			record.Operation != nil && record.Operation.Stage().Kind == cluster.StageSettle {
			hold()
			<-release
		}
		next.ServeHTTP(rw, r)
	})
	go func() { _, err := m.try(args...); done <- err }()
	select {
	case <-held:
	case err := <-done:
		m.t.Fatalf("%v ended before the forwarder was open: %v", args, err)
	}
	m.version = version
	m.servesItsClients()
	contains(m.t, m.etcdCommand(), ":3994")
	letGo()
	must(m.t, await(m.world, done))
	m.servesItsClients()
}

func (m *master) etcdCommand() string {
	return strings.ReplaceAll(m.readFile(fmt.Sprintf("/proc/%d/cmdline", m.Etcds()[0])), "\x00", " ")
}

// loseDataDir empties a sole member's --data-dir, and has it recovered from the store.
func (m *master) loseDataDir() {
	m.t.Helper()
	must(m.t, m.Wipe())
	m.give("--name", string(m.Name))
	m.start(m.Agent)
	m.becomes(cluster.Blocked, cluster.CodeDisksBlank)
	m.run("recover", "--yes")
	m.servesItsClients()
}

// issueFromNowOn takes the member's certificate away, so that the agent issues its own.
func (m *master) issueFromNowOn() {
	m.t.Helper()
	must(m.t, os.Remove(m.in("pki/server.crt")))
	m.restart(m.Agent)
	m.run("wait")
	m.servesItsClients()
	contains(m.t, m.etcdCommand(), "pilot-pki/server.crt")
}
