package undo

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// uid is the identity of a Kubernetes object.
type uid string

// reference names an owner, or the claim of a volume.
type reference struct {
	APIVersion, Kind, Namespace, Name string
	UID                               uid
}

// fields are the parts of a stored object that an undelete goes by.
type fields struct {
	// readable is false for a value that is encrypted, or no object. The rest is then empty.
	readable bool
	uid      uid
	// deleting is its deletionTimestamp.
	deleting time.Time
	owners   []reference

	// addresses and nodePorts are a Service's, volume is a claim's, and claim is a volume's.
	addresses []string
	nodePorts []uint64
	volume    string
	claim     reference
}

// readFields reads a value in either of kube-apiserver's encodings.
func readFields(r resource, value []byte) (f fields) {
	if envelope, isProtobuf := bytes.CutPrefix(value, []byte("k8s\x00")); isProtobuf {
		f = protobufFields(r, message(envelope).first(2))
	} else if r != "" {
		f = jsonFields(r, value)
	}
	f.addresses = slices.DeleteFunc(f.addresses, func(address string) bool { return address == "" || address == "None" })
	f.nodePorts = slices.DeleteFunc(f.nodePorts, func(port uint64) bool { return port == 0 })
	slices.Sort(f.addresses)
	slices.Sort(f.nodePorts)
	f.addresses, f.nodePorts = slices.Compact(f.addresses), slices.Compact(f.nodePorts)
	return f
}

func jsonFields(r resource, value []byte) fields {
	var object struct {
		Metadata *struct {
			UID               uid
			DeletionTimestamp time.Time
			OwnerReferences   []reference
		}
		Spec json.RawMessage
	}
	if json.Unmarshal(value, &object) != nil || object.Metadata == nil {
		return fields{}
	}
	f := fields{readable: true, uid: object.Metadata.UID, deleting: object.Metadata.DeletionTimestamp, owners: object.Metadata.OwnerReferences}
	var spec struct {
		ClusterIP           string
		ClusterIPs          []string
		Ports               []struct{ NodePort uint64 }
		HealthCheckNodePort uint64
		VolumeName          string
		ClaimRef            reference
	}
	if r != services && r != claims && r != volumes || json.Unmarshal(object.Spec, &spec) != nil {
		return f
	}
	f.addresses, f.nodePorts = append([]string{spec.ClusterIP}, spec.ClusterIPs...), []uint64{spec.HealthCheckNodePort}
	for _, port := range spec.Ports {
		f.nodePorts = append(f.nodePorts, port.NodePort)
	}
	f.volume, f.claim = spec.VolumeName, spec.ClaimRef
	return f
}

// protobufFields goes by the field numbers of Kubernetes' generated.proto files, which never change.
func protobufFields(r resource, object message) fields {
	const (
		metadata, spec                                    = 1, 2
		objectUID, deletionTimestamp, ownerReferences     = 5, 9, 13
		seconds                                           = 1
		refKind, refName, refUID, ownerAPIVersion         = 1, 3, 4, 5
		ports, clusterIP, healthCheckNodePort, clusterIPs = 1, 3, 12, 18
		nodePort, volumeName, claimRef, claimNamespace    = 5, 3, 4, 2
	)
	ref := func(m message) reference {
		return reference{Kind: string(m.first(refKind)), Name: string(m.first(refName)), UID: uid(m.first(refUID))}
	}
	meta := object.first(metadata)
	f := fields{readable: len(meta) > 0, uid: uid(meta.first(objectUID))}
	if stamp := meta.first(deletionTimestamp); len(stamp) > 0 {
		f.deleting = time.Unix(int64(stamp.number(seconds)), 0).UTC()
	}
	for _, m := range meta.all(ownerReferences) {
		owner := ref(m)
		owner.APIVersion = string(m.first(ownerAPIVersion))
		f.owners = append(f.owners, owner)
	}
	s := object.first(spec)
	if r == services {
		for _, address := range append(s.all(clusterIP), s.all(clusterIPs)...) {
			f.addresses = append(f.addresses, string(address))
		}
		f.nodePorts = []uint64{s.number(healthCheckNodePort)}
		for _, port := range s.all(ports) {
			f.nodePorts = append(f.nodePorts, port.number(nodePort))
		}
	}
	if r == claims {
		f.volume = string(s.first(volumeName))
	}
	if r == volumes {
		f.claim = ref(s.first(claimRef))
		f.claim.Namespace = string(s.first(claimRef).first(claimNamespace))
	}
	return f
}

// message is an encoded protobuf message, or the bytes of a string. What cannot be decoded counts as absent.
type message []byte

// encoded returns the encodings of a field's values.
func (m message) encoded(field protowire.Number, want protowire.Type) (values [][]byte) {
	for len(m) > 0 {
		number, kind, size := protowire.ConsumeField(m)
		if size < 0 {
			break
		}
		if number == field && kind == want {
			_, _, tag := protowire.ConsumeTag(m)
			values = append(values, m[tag:size])
		}
		m = m[size:]
	}
	return values
}

func (m message) all(field protowire.Number) (values []message) {
	for _, raw := range m.encoded(field, protowire.BytesType) {
		value, _ := protowire.ConsumeBytes(raw)
		values = append(values, value)
	}
	return values
}

func (m message) first(field protowire.Number) message {
	if values := m.all(field); len(values) > 0 {
		return values[0]
	}
	return nil
}

func (m message) number(field protowire.Number) (value uint64) {
	for _, raw := range m.encoded(field, protowire.VarintType) {
		value, _ = protowire.ConsumeVarint(raw)
	}
	return value
}
