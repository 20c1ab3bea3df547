// Package cluster is etcd-pilot's vocabulary: the desired state, the record, reports, the view and the
// status, as plain values. It does no I/O and reads no clock.
package cluster
