package vm

import (
	"fmt"
	"strings"
	"testing"
)

const (
	kubectl    = "kubectl --kubeconfig /etc/kubernetes/admin.conf --namespace kube-system --request-timeout 1m "
	agentFlags = mainStore + " --data-dir /var/lib/etcd-pilot --pki-dir /etc/etcd-pilot/pki --etcd-mirror off"
	adoptFlags = agentFlags + " --adopt-manifest /etc/kubernetes/manifests/etcd.yaml"
	ourImage   = "--image $(ctr --namespace k8s.io images list --quiet | grep etcd-pilot:)"
	ourPod     = "/etc/kubernetes/manifests/etcd-pilot-main.yaml"
	// The guest has no CoreDNS, and no network for a Job's pod.
	upgrade = "kubeadm upgrade apply $(kubeadm version -o short) --yes --etcd-upgrade=false " +
		"--ignore-preflight-errors CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration"
)

// The steps follow docs/kubeadm.md, on a cluster that "kubeadm init" made.
func TestAKubeadmCluster(t *testing.T) {
	g := boot(t)
	step(t, "kubeadm init", func(t *testing.T) {
		g.run(t, `
			systemctl start containerd
			ctr --namespace k8s.io images import /opt/etcd-pilot.tar
			/opt/guest/load-image /opt/`+etcd3+`/etcd etcd:`+etcd3+`-0
			/opt/guest/load-image /bin/busybox pause:3.10.1 \
				kube-{apiserver,controller-manager,scheduler}:{v1.34.0,$(kubeadm version -o short)}
			sysctl net.ipv4.ip_forward=1`)
		g.run(t, "kubeadm init --config /opt/guest/kubeadm.yaml")
		g.await(t, kubectl+"create configmap before --from-literal key=value")
	})
	step(t, "the printed pod adopts etcd", func(t *testing.T) { adoptByPod(t, g) })
	step(t, "kubelet's probes pass", func(t *testing.T) { probesPass(t, g) })
	step(t, "a pod waits for its volume", func(t *testing.T) { podWaitsForVolume(t, g) })
	step(t, "kubeadm renews the adopted certificates", func(t *testing.T) {
		g.run(t, "cp /etc/kubernetes/pki/etcd/server.crt /tmp/old.crt; kubeadm certs renew etcd-server")
		g.run(t, "! cmp /etc/kubernetes/pki/etcd/server.crt /tmp/old.crt")
		awaitServed(t, g, "/etc/kubernetes/pki/etcd/server.crt")
	})
	step(t, "kubeadm cannot upgrade until etcd is external", func(t *testing.T) {
		_, err := g.try(t, "kubeadm upgrade node phase control-plane --etcd-upgrade=false")
		if err == nil || !strings.Contains(err.Error(), "could not retrieve the list of etcd endpoints") {
			t.Fatalf("got %v", err)
		}
	})
	step(t, "etcd becomes external", func(t *testing.T) { makeExternal(t, g) })
	step(t, "the agent takes over the certificates", func(t *testing.T) { handOverCertificates(t, g) })
	step(t, "kubeadm upgrade", func(t *testing.T) {
		g.run(t, upgrade)
		g.run(t, "kubeadm upgrade node") // without the flag
		g.await(t, kubectl+`get pod kube-apiserver-master-a -o jsonpath='{..image}' | grep ":$(kubeadm version -o short)"`)
		g.run(t, "test ! -e /etc/kubernetes/manifests/etcd.yaml")
		kubernetesWorks(t, g, "upgraded")
	})
	step(t, "kubeadm join", func(t *testing.T) { join(t, g) })
	step(t, "kubeadm reset", func(t *testing.T) { reset(t, g) })
	step(t, "the first master is retired", func(t *testing.T) { retire(t, g) })
	step(t, "a new master joins with a pod", func(t *testing.T) { joinWithPod(t, g) })
	step(t, "a unit serves through a reset", func(t *testing.T) { resetBesideUnit(t, g) })
}

// kubernetesWorks reads what was written before the adoption, and writes something new.
func kubernetesWorks(t *testing.T, g guest, name string) {
	t.Helper()
	if got := g.await(t, kubectl+"get configmap before -o jsonpath={.data.key}"); got != "value" {
		t.Errorf("the configmap holds %q", got)
	}
	g.await(t, kubectl+"annotate --overwrite configmap before step="+name)
}

func adoptByPod(t *testing.T, g guest) {
	g.run(t, `
		etcd-pilot init `+mainStore+` --members 1 --version `+etcd3+`
		install -d -m 700 /var/lib/etcd-pilot /etc/etcd-pilot/pki
		cp /etc/kubernetes/pki/etcd/ca.crt /etc/kubernetes/pki/etcd/ca.key /etc/etcd-pilot/pki
		etcd-pilot manifest static-pod `+ourImage+` -- `+adoptFlags+` > /root/pod.yaml
		mv /root/pod.yaml `+ourPod+`
		etcd-pilot wait `+mainStore)
	g.awaitReady(t, mainAgent, etcd3, 1)
	g.run(t, "test ! -e /etc/kubernetes/manifests/etcd.yaml; test -f /var/lib/etcd-pilot/pilot-saved/etcd.yaml")
	kubernetesWorks(t, g, "adopted")
}

func probesPass(t *testing.T, g guest) {
	const pod = "pod etcd-pilot-main-master-a "
	g.await(t, kubectl+"wait --for condition=Ready "+pod)
	if got := g.await(t, kubectl+"get "+pod+"-o jsonpath='{.status.podIP} {..restartCount}'"); got != "10.0.2.15 0" {
		t.Errorf("want the node's IP, where the agent does not listen, and no restart; got %s", got)
	}
	g.await(t, kubectl+`get --raw /api/v1/nodes/master-a/proxy/metrics/probes |
		grep '^prober_probe_total{container="etcd-pilot".*probe_type="Liveness",result="successful"'`)
}

func podWaitsForVolume(t *testing.T, g guest) {
	const manifest = "/etc/kubernetes/manifests/etcd-pilot-late.yaml"
	g.run(t, `
		truncate --size 2G /root/volume.img && mke2fs -q -t ext4 /root/volume.img
		mkdir /mnt/late /var/lib/late && mount -o loop /root/volume.img /mnt/late
		etcd-pilot init --store file:///var/lib/late --members 1 --version `+etcd3+`
		etcd-pilot manifest static-pod `+ourImage+` -- --store file:///var/lib/late --data-dir /mnt/late --insecure \
			--address 10.77.0.2 --listen-localhost=false --etcd-mirror off > /root/pod.yaml
		umount /mnt/late
		mv /root/pod.yaml `+manifest)
	g.await(t, `journalctl --unit kubelet --grep 'hostPath type check failed: /mnt/late' || [ -n "$(ls -A /mnt/late)" ]`)
	if files := g.run(t, "ls -A /mnt/late"); files != "" {
		t.Fatalf("the agent started without its volume, and wrote %s", files)
	}
	g.run(t, "mount -o loop /root/volume.img /mnt/late")
	g.awaitReady(t, "10.77.0.2:3986", etcd3, 1)
	g.run(t, "test -f /mnt/late/pilot.json; rm "+manifest)
}

// awaitServed waits until etcd presents the certificate in a file.
func awaitServed(t *testing.T, g guest, file string) {
	t.Helper()
	g.await(t, fmt.Sprintf(`want=$(openssl x509 -in %s)
		served=$(openssl s_client -connect 127.0.0.1:2379 </dev/null 2>/dev/null | openssl x509) || true
		[ "$served" = "$want" ]`, file))
}

// makeExternal edits the ConfigMap as a person would.
func makeExternal(t *testing.T, g guest) {
	g.run(t, `cat > /root/edit <<-'EOF'
		#!/bin/sh
		sed -i '/^      local:$/,/^        imageTag:/c\
		      external:\
		        endpoints: [https://127.0.0.1:2379]\
		        caFile: /etc/kubernetes/pki/etcd/ca.crt\
		        certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt\
		        keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key' "$1"
		EOF
		chmod +x /root/edit`)
	g.await(t, "KUBE_EDITOR=/root/edit "+kubectl+"edit configmap kubeadm-config")
	if listed := g.run(t, "kubeadm certs check-expiration"); strings.Contains(listed, "etcd") {
		t.Errorf("kubeadm still looks after a certificate of etcd's:\n%s", listed)
	}
}

func handOverCertificates(t *testing.T, g guest) {
	g.run(t, `
		etcd-pilot pki client --pki-dir /etc/etcd-pilot/pki --name kube-apiserver-etcd-client --out /etc/etcd-pilot/apiserver
		cp /etc/etcd-pilot/apiserver/client.key /etc/kubernetes/pki/apiserver-etcd-client.key
		cp /etc/etcd-pilot/apiserver/client.crt /etc/kubernetes/pki/apiserver-etcd-client.crt
		mv `+ourPod+` /root/pod.yaml
		while pgrep -x etcd-pilot; do sleep 1; done
		mv /etc/kubernetes/pki/etcd/server.crt /root/
		mv /root/pod.yaml `+ourPod+`
		etcd-pilot wait `+mainStore)
	g.awaitReady(t, mainAgent, etcd3, 1)
	awaitServed(t, g, "/var/lib/etcd-pilot/pilot-pki/server.crt")
	kubernetesWorks(t, g, "handed-over")
	g.run(t, `kubeadm certs renew all
		test ! -e /etc/kubernetes/pki/etcd/server.crt
		cmp /etc/etcd-pilot/apiserver/client.crt /etc/kubernetes/pki/apiserver-etcd-client.crt`)
}
