package cluster

import "time"

// PlainEtcd is how to run a master's member without its agent. An agent reports it while the cluster is ejected.
type PlainEtcd struct {
	Version Version `json:"version,omitzero"`
	// Program is a copy of etcd beside the data, which stays when etcd-pilot is removed.
	Program string   `json:"program,omitempty"`
	Args    []string `json:"args,omitempty"`
	// Env has NAME=VALUE pairs.
	Env []string `json:"env,omitempty"`
	// Writes are the directories that it writes to, and Reads those of its certificates.
	Writes []string `json:"writes,omitempty"`
	Reads  []string `json:"reads,omitempty"`
	// CertificatesExpire is zero without TLS.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
	// Problem says why the rest is missing.
	Problem string `json:"problem,omitempty"`
}
