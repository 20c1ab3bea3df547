package cluster

import "time"

// Scope is a part of the v3 keyspace. A key must match each field that is set, so the zero Scope is all of it.
type Scope struct {
	// Namespace is a Kubernetes namespace: its objects, and the Namespace itself.
	Namespace string `json:"namespace,omitempty"`
	Prefix    string `json:"prefix,omitempty"`
}

func (s Scope) String() string {
	switch {
	case s.Namespace != "" && s.Prefix != "":
		return "prefix " + Quote(s.Prefix) + " in namespace " + Plain(s.Namespace)
	case s.Namespace != "":
		return "namespace " + Plain(s.Namespace)
	case s.Prefix != "":
		return "prefix " + Quote(s.Prefix)
	}
	return "the keyspace"
}

// UndeleteOptions say which keys to put back, as they were at what time.
type UndeleteOptions struct {
	Scope
	ToTime time.Time `json:"toTime"`
	// Overwrite also puts back the keys that have changed since.
	Overwrite bool `json:"overwrite,omitempty"`
}
