package cluster

// Backend is a value of kube-apiserver's --storage-backend.
type Backend string

// The backends.
const (
	Etcd2 Backend = "etcd2"
	Etcd3 Backend = "etcd3"
)

// Backend returns the storage backend that reads a keyspace.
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

// APIServer is what an agent knows of its master's kube-apiserver.
type APIServer struct {
	Manifest string `json:"manifest"`
	// Override is true if this cluster is in its --etcd-servers-overrides, as the events cluster is.
	// The agent then only reads the manifest.
	Override bool `json:"override,omitempty"`
	// Problem says why the manifest cannot be read, understood or written.
	Problem string `json:"problem,omitempty"`
	// Release is Kubernetes' version by the image's tag, and Backend is empty if the flag is not given.
	Release Version `json:"release,omitzero"`
	Backend Backend `json:"backend,omitempty"`
	// Edits has, for each other backend, the edit that would set it.
	Edits map[Backend]Edit `json:"edits,omitempty"`
	// Behind says why its other etcd clusters do not serve v3 yet. They are probed only before a switchover.
	Behind []string `json:"behind,omitempty"`
	// Overrides are the other etcd clusters that it uses, as far as they are known to work with only one backend.
	Overrides []Override `json:"overrides,omitempty"`
	// Starting is true from a change of its backend until it has restarted, or has had ample time to.
	Starting bool `json:"starting,omitempty"`
	// Healthy is false from a patch until the apiserver has restarted.
	Healthy bool `json:"healthy"`
	// Saved is the manifest from before the last patch, until the apiserver has been healthy after it.
	Saved string `json:"saved,omitempty"`
}

// Uses returns the backend that the apiserver runs with, which is its release's default if the flag is not given.
func (s APIServer) Uses() Backend {
	switch {
	case s.Backend != "":
		return s.Backend
	case s.Release.IsZero() || s.Release.AtLeast(1, 6):
		return Etcd3
	}
	return Etcd2
}

// Override is an endpoint in kube-apiserver's --etcd-servers-overrides.
type Override struct {
	Endpoint string `json:"endpoint"`
	// Needs is the only backend that can write to it.
	Needs Backend `json:"needs"`
}
