// This module's path lies outside etcd-pilot's, so the compiler refuses it every internal package.
// "make test-outside" adds the indirect requirements to a copy of this file, so that they cannot fall behind.
module example.com/outside

go 1.26.8

require github.com/etcd-pilot/etcd-pilot v0.0.0

replace github.com/etcd-pilot/etcd-pilot => ../..
