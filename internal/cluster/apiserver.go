package cluster

// Backend is a value of kube-apiserver's --storage-backend.
type Backend string

// The backends.
const (
	Etcd2 Backend = "etcd2"
	Etcd3 Backend = "etcd3"
)

// Backend returns the one that reads a keyspace.
func (a API) Backend() Backend {
	if a == V2 {
		return Etcd2
	}
	return Etcd3
}

// Edit is the one token that changes in a manifest. It never shows the rest of its line, which may hold secrets.
type Edit struct {
	Line int `json:"line"`
	// Before is empty for a flag that is added.
	Before string `json:"before,omitempty"`
	After  string `json:"after"`
}

// APIServer is what an agent with --apiserver-manifest knows of its master's kube-apiserver.
type APIServer struct {
	Manifest string `json:"manifest"`
	// Problem says why the manifest cannot be read, understood or written.
	Problem string `json:"problem,omitempty"`
	// Release is Kubernetes' version by the image's tag, and Backend is empty if the flag is not given.
	Release Version `json:"release,omitzero"`
	Backend Backend `json:"backend,omitempty"`
	// Edits has what would set each other backend.
	Edits map[Backend]Edit `json:"edits,omitempty"`
	// Behind says of each other etcd cluster that it uses why that does not serve v3. It is asked only before a switchover.
	Behind []string `json:"behind,omitempty"`
	// Healthy is false from a patch until the apiserver has restarted.
	Healthy bool `json:"healthy"`
	// Saved is the manifest from before the last patch, until the apiserver has been healthy after it.
	Saved string `json:"saved,omitempty"`
}
