// Package rig runs real agents on loopback addresses, for the demo, the end-to-end tests and the benchmark.
package rig

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/test/testenv"
)

// Options describe a cluster. Only Dir is needed.
type Options struct {
	// Dir is an empty directory for everything.
	Dir string
	// Program is etcd-pilot; by default the one that "make build" writes.
	Program string
	// S3 is the server that holds the store. If it is nil, the store is a directory.
	S3       *testenv.Server
	Insecure bool
	// Flags and Env are added for every agent.
	Flags, Env []string
}

// Cluster is a store, and the agents that have been made for it.
type Cluster struct {
	Options
	Store  string
	Agents []*Agent
	// TLS is the configuration for a client, or nil if the cluster is insecure.
	TLS *tls.Config
	// OnLine, if set, is called with each line that an agent logs.
	OnLine atomic.Pointer[func(*Agent, string)]

	leaders leaders
}

// New makes the CAs. There is no spec and no agent yet.
func New(o Options) (*Cluster, error) {
	o.Program = cmp.Or(o.Program, filepath.Join(testenv.Root(), "bin", "etcd-pilot"))
	c := &Cluster{Options: o, Store: "file://" + filepath.Join(o.Dir, "store")}
	if o.S3 != nil {
		c.Store, c.Env = "s3://"+testenv.Bucket+"/"+filepath.Base(o.Dir)+"/main", append(o.S3.Env(), o.Env...)
	}
	if o.Insecure {
		return c, nil
	}
	if _, err := c.Run("pki", "init", "--pki-dir", c.PKI()); err != nil {
		return nil, err
	}
	if _, err := c.Run("pki", "client", "--pki-dir", c.PKI(), "--name", "root", "--out", c.ClientFile("")); err != nil {
		return nil, err
	}
	pair, err := tls.LoadX509KeyPair(c.ClientFile("client.crt"), c.ClientFile("client.key"))
	ca, _ := os.ReadFile(c.ClientFile("ca.crt"))
	c.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	c.TLS.RootCAs.AppendCertsFromPEM(ca)
	return c, err
}

// PKI is the directory of CAs.
func (c *Cluster) PKI() string { return filepath.Join(c.Dir, "pki") }

// ClientFile is one of a client's TLS files.
func (c *Cluster) ClientFile(name string) string { return filepath.Join(c.Dir, "client", name) }

// Command prepares a run of etcd-pilot on this cluster's store. It inherits none of the caller's settings.
func (c *Cluster) Command(args ...string) *exec.Cmd { return c.command(c.Program, args) }

func (c *Cluster) command(program string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "TERM=" + os.Getenv("TERM"), "TMPDIR=" + c.Dir,
		"AWS_EC2_METADATA_DISABLED=true", "ETCD_PILOT_STORE=" + c.Store,
	}, c.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs a command, and returns its stdout. An error includes its stderr.
func (c *Cluster) Run(args ...string) (string, error) { return c.RunProgram(c.Program, args...) }

// RunProgram is Run with another build of etcd-pilot.
func (c *Cluster) RunProgram(program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := c.command(program, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("etcd-pilot %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

// Status is what "status --json" says.
func (c *Cluster) Status() (s cluster.Status, err error) {
	out, err := c.Run("status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(out), &s)
	}
	return s, err
}

// Form writes the spec, starts that many agents, and waits for the cluster.
func (c *Cluster) Form(members int, version string) error {
	if _, err := c.Run("init", "--members", fmt.Sprint(members), "--version", version); err != nil {
		return err
	}
	for len(c.Agents) < members {
		if _, err := c.Add(); err != nil {
			return err
		}
	}
	for _, a := range c.Agents {
		if err := a.Start(); err != nil {
			return err
		}
	}
	_, err := c.Run("wait", "--timeout", "2m")
	return err
}

// Agent returns the one with a name.
func (c *Cluster) Agent(name cluster.Name) *Agent {
	return c.Agents[slices.IndexFunc(c.Agents, func(a *Agent) bool { return a.Name == name })]
}

// Close kills every agent, and with it its etcd.
func (c *Cluster) Close() {
	for _, a := range c.Agents {
		a.Kill()
	}
}
