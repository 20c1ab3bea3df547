name: etcd-pilot
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The etcd-pilot authors
license: Apache-2.0
description: Runs etcd on Kubernetes masters, and changes its version safely
recommends: [ca-certificates]
contents:
  - {src: "dist/etcd-pilot-linux-${ARCH}", dst: /usr/bin/etcd-pilot, expand: true, file_info: {mode: 0755}}
  - {src: images/etcd-pilot@.service, dst: /usr/lib/systemd/system/etcd-pilot@.service, file_info: {mode: 0644}}
  - {src: images/etcd-pilot-volume@.service, dst: /usr/lib/systemd/system/etcd-pilot-volume@.service, file_info: {mode: 0644}}
  - {src: images/mount-volumes, dst: /usr/lib/etcd-pilot/mount-volumes, file_info: {mode: 0755}}
  - {src: images/main.env, dst: /etc/etcd-pilot/main.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: images/events.env, dst: /etc/etcd-pilot/events.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: LICENSE, dst: /usr/share/doc/etcd-pilot/copyright, file_info: {mode: 0644}}
