// Package undo shows what changed in a cluster's keyspace, and puts deleted keys back into the running etcd.
// It knows Kubernetes by its keys and by the few fields that it reads, and uses none of its libraries.
package undo

import (
	"cmp"
	"strings"

	"github.com/etcd-pilot/etcd-pilot/internal/core/cluster"
)

// registry is where kube-apiserver keeps its objects.
const registry = "/registry/"

// resource is the part of a key between the registry and the namespace, such as "pods" or "example.com/widgets".
type resource string

// The resources that an undelete treats specially.
const (
	namespaces      resource = "namespaces"
	definitions     resource = "apiextensions.k8s.io/customresourcedefinitions"
	services        resource = "services/specs"
	endpoints       resource = "services/endpoints"
	claims          resource = "persistentvolumeclaims"
	volumes         resource = "persistentvolumes"
	configMaps      resource = "configmaps"
	secrets         resource = "secrets"
	serviceAccounts resource = "serviceaccounts"
)

// kinds has the kind of each of Kubernetes' own resources. The table is needed because a delete has no value to read it from.
var kinds = map[resource]string{
	namespaces: "Namespace", definitions: "CustomResourceDefinition", services: "Service", endpoints: "Endpoints",
	claims: "PersistentVolumeClaim", volumes: "PersistentVolume", configMaps: "ConfigMap", secrets: "Secret",
	serviceAccounts: "ServiceAccount", "minions": "Node", "controllers": "ReplicationController", "ingress": "Ingress",
	"apiregistration.k8s.io/apiservices": "APIService", "ranges": "RangeAllocation", "ingressclasses": "IngressClass",
	"ipaddresses": "IPAddress", "networkpolicies": "NetworkPolicy", "priorityclasses": "PriorityClass",
	"runtimeclasses": "RuntimeClass", "storageclasses": "StorageClass", "deviceclasses": "DeviceClass",
	"csistoragecapacities": "CSIStorageCapacity", "volumeattributesclasses": "VolumeAttributesClass",
	"podsecuritypolicy": "PodSecurityPolicy", "validatingadmissionpolicies": "ValidatingAdmissionPolicy",
	"mutatingadmissionpolicies": "MutatingAdmissionPolicy",
}

// The plural of each of these kinds is its name with an s.
func init() {
	for kind := range strings.FieldsSeq(`Pod PodTemplate Event LimitRange ResourceQuota Deployment ReplicaSet StatefulSet DaemonSet
		ControllerRevision Job CronJob HorizontalPodAutoscaler PodDisruptionBudget Role RoleBinding ClusterRole ClusterRoleBinding
		Lease LeaseCandidate EndpointSlice ServiceCIDR CSIDriver CSINode VolumeAttachment CertificateSigningRequest ClusterTrustBundle
		FlowSchema PriorityLevelConfiguration MutatingWebhookConfiguration ValidatingWebhookConfiguration
		ValidatingAdmissionPolicyBinding MutatingAdmissionPolicyBinding ResourceClaim ResourceClaimTemplate ResourceSlice`) {
		kinds[resource(strings.ToLower(kind)+"s")] = kind
	}
}

// kind returns the name of a built-in kind, and otherwise the name by which kubectl knows the resource.
func (r resource) kind() string {
	if kind, builtIn := kinds[r]; builtIn {
		return kind
	}
	if group, plural, custom := strings.Cut(string(r), "/"); custom {
		return plural + "." + group
	}
	return string(r)
}

// key returns the key of an object. The namespace is empty for one that has none.
func (r resource) key(namespace, name string) string {
	if namespace != "" {
		name = namespace + "/" + name
	}
	return registry + string(r) + "/" + name
}

// Object is a key and, if it is one of Kubernetes', what it stands for.
type Object struct {
	Key string `json:"key"`
	// Kind is such as "Deployment", or for a custom resource such as "widgets.example.com".
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`

	resource resource
}

// ParseKey reads /registry/RESOURCE/[NAMESPACE/]NAME, where the resource of an API group with a dot has two parts.
func ParseKey(key string) Object {
	other := Object{Key: key}
	path, ours := strings.CutPrefix(key, registry)
	first, rest, _ := strings.Cut(path, "/")
	if !ours || first == "" || rest == "" {
		return other
	}
	if first == "services" || strings.Contains(first, ".") {
		_, rest, _ = strings.Cut(rest, "/")
	}
	namespace, name, namespaced := strings.Cut(rest, "/")
	if !namespaced {
		namespace, name = "", rest
	}
	if name == "" || strings.Contains(name, "/") || namespaced && namespace == "" {
		return other
	}
	r := resource(path[:len(path)-len(rest)-1])
	return Object{Key: key, Kind: r.kind(), Namespace: namespace, Name: name, resource: r}
}

// String describes the object for a terminal.
func (o Object) String() string {
	switch {
	case o.Kind == "":
		return cluster.Plain(o.Key)
	case o.Namespace == "":
		return cluster.Plain(o.Kind + " " + o.Name)
	}
	return cluster.Plain(o.Kind + " " + o.Namespace + "/" + o.Name)
}

// home is the namespace that the object lives and dies with. For a Namespace that is itself.
func (o Object) home() string {
	if o.resource == namespaces && o.Namespace == "" {
		return o.Name
	}
	return o.Namespace
}

// In reports whether the object is in a scope.
func (o Object) In(s cluster.Scope) bool {
	return strings.HasPrefix(o.Key, s.Prefix) && (s.Namespace == "" || o.home() == s.Namespace)
}

// group is what the object is counted under: its kind or, for a key that is not Kubernetes', its first two directories.
func (o Object) group() string {
	if o.Kind != "" {
		return o.Kind
	}
	parts := strings.SplitAfterN(strings.TrimPrefix(o.Key, "/"), "/", 3)
	return cmp.Or(strings.TrimSuffix(o.Key, parts[len(parts)-1]), "other keys")
}
