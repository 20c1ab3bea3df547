package manifest

import (
	"fmt"
	"io"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// PlainEtcd describes a member that runs without an agent.
func PlainEtcd(clusterName, image string, e cluster.PlainEtcd) Plain {
	a := Agent{Cluster: clusterName, Program: e.Program, Image: image, Args: e.Args, Env: e.Env}
	for _, dir := range e.Writes {
		a.Paths = append(a.Paths, Path{Path: dir, Written: true, Data: true})
	}
	for _, dir := range e.Reads {
		a.Paths = append(a.Paths, Path{Path: dir})
	}
	return Plain{a}
}

// Plain is an etcd that systemd or kubelet runs itself.
type Plain struct{ described Agent }

// Systemd writes a unit.
func (p Plain) Systemd(w io.Writer) error { return p.described.write(w, "plain-unit.tmpl") }

// StaticPod writes a pod for kubelet's manifest folder.
func (p Plain) StaticPod(w io.Writer) error { return p.described.write(w, "plain-pod.tmpl") }

// CommandLine writes the program, and then an argument a line.
func (p Plain) CommandLine(w io.Writer) error {
	if err := p.described.check(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "%s\n%s\n", p.described.Program, strings.Join(p.described.Args, "\n"))
	return err
}
