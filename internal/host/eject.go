package host

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
	"github.com/etcd-pilot/etcd-pilot/internal/core/node"
	"github.com/etcd-pilot/etcd-pilot/internal/etcd"
	"github.com/etcd-pilot/etcd-pilot/internal/support/disk"
)

func (a *agent) preparePlain(ctx context.Context, e node.PreparePlain) node.PlainPrepared {
	plain, err := a.plainEtcd(ctx, e)
	plain.Problem = problem(err)
	return node.PlainPrepared{Plain: plain}
}

// plainEtcd describes how to run the member without an agent. etcd then listens itself wherever the client port does now.
func (a *agent) plainEtcd(ctx context.Context, e node.PreparePlain) (plain cluster.PlainEtcd, err error) {
	binary, err := a.binary(e.Assignment.Version)
	if err != nil {
		return plain, err
	}
	config := a.etcdConfig(e.Action, e.Schemes)
	s := serving{scheme: e.Schemes.Client, onlyTLS: e.OnlyTLS}
	a.advertise(&config, s, false)
	for _, endpoint := range a.clientEndpoints(e.Schemes.Client) {
		config.ListenClients = append(config.ListenClients, etcd.URLs(a.protocolAt(endpoint, s).scheme, endpoint.At)...)
	}
	for _, endpoint := range a.httpOnly {
		config.ListenHTTP = append(config.ListenHTTP, etcd.URLs(a.protocolAt(endpoint, s).scheme, endpoint.At)...)
	}
	for _, at := range a.likely {
		if a.tryListening(at) == nil {
			config.ListenClients = append(config.ListenClients, etcd.URLs(e.Schemes.Client, at)...)
		}
	}
	files := &config.TLS
	for _, path := range []*string{&files.ClientCA, &files.ServerCert, &files.ServerKey, &files.PeerCA, &files.PeerCert, &files.PeerKey} {
		if *path != "" {
			*path, _ = filepath.Abs(*path)
			plain.Reads = append(plain.Reads, filepath.Dir(*path))
		}
	}
	command, _, err := config.Command(ctx, binary)
	if err != nil {
		return plain, err
	}
	plain.Version, plain.Args, plain.Env, plain.Writes = binary.Version, command.Args, binary.NeededEnv(), []string{config.DataDir}
	for _, f := range config.Flags {
		if filepath.IsAbs(f.Value) && strings.HasSuffix(f.Name, "-file") { // a list of revoked certificates
			plain.Reads = append(plain.Reads, filepath.Dir(f.Value))
		}
	}
	plain.Reads = slices.Compact(slices.Sorted(slices.Values(plain.Reads)))
	if log := etcd.LinkedLog(config.DataDir); log != "" {
		plain.Writes = append(plain.Writes, log)
	}
	if state := a.certificates.Load(); state != nil {
		plain.CertificatesExpire = state.LeafExpiry.UTC()
	}
	if plain.Program, err = binary.CopyTo(filepath.Join(a.state.plain(), binary.Version.String())); err != nil {
		return plain, fmt.Errorf("etcd cannot be copied to %s (%w): make room there, and ask again", a.state.plain(), disk.Cause(err))
	}
	return plain, nil
}
