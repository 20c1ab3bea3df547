package vm

import (
	"strings"
	"testing"
)

// The steps in this file add, reset and retire the masters of TestAKubeadmCluster.

const (
	agentB = "10.77.0.4:3986"
	// masterC has the first master's machine and kubelet, once that is retired.
	masterC = agentFlags + " --name master-c --address 10.77.0.2"
	// readBefore follows curlEtcd, and succeeds if the member has the ConfigMap from before the adoption.
	readBefore = `/v3/kv/range -d "{\"key\": \"$(printf /registry/configmaps/kube-system/before | base64)\"}" | grep '"count":"1"'`
)

// join runs every phase but those that need a kubelet, of which the guest has only one. In its place, the test
// runs the apiserver that kubeadm has configured.
func join(t *testing.T, g guest) {
	g.run(t, `
		/opt/guest/on-master-b true
		systemd-run --unit agent-b /opt/guest/on-master-b etcd-pilot agent `+agentFlags+` --address 10.77.0.4 --listen-localhost
		etcd-pilot set-members 2 `+mainStore)
	g.awaitReady(t, mainAgent, etcd3, 2)
	g.run(t, kubectl+`get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration} > cluster.yaml
		key=$(kubeadm init phase upload-certs --upload-certs --config cluster.yaml | tail -n 1)
		/opt/guest/on-master-b $(kubeadm token create --print-join-command) --control-plane --certificate-key "$key" \
			--apiserver-advertise-address 10.77.0.4 --ignore-preflight-errors ImagePull,NumCPU \
			--skip-phases kubelet-start,kubelet-wait-bootstrap,control-plane-join/mark-control-plane,wait-control-plane
		cd /root/master-b/etc/kubernetes/manifests
		test ! -e etcd.yaml
		systemd-run --unit apiserver-b /opt/guest/on-master-b kube-apiserver $(sed -n 's/^    - --/--/p' kube-apiserver.yaml)`)
	if got := g.await(t, kubectl+"--server https://10.77.0.4:6443 get configmap before -o jsonpath={.data.key}"); got != "value" {
		t.Errorf("through the new master, the configmap holds %q", got)
	}
	g.run(t, "systemctl stop apiserver-b")
	g.awaitReady(t, mainAgent, etcd3, 2)
}

// reset takes the agent's pod and kubeadm's certificates away. The member comes back, under the printed unit.
func reset(t *testing.T, g guest) {
	if said := g.run(t, "kubeadm reset --force --dry-run"); !strings.Contains(said, "etcd data directory: /var/lib/etcd\n") {
		t.Errorf("the docs say that kubeadm empties /var/lib/etcd even now, and it says:\n%s", said)
	}
	g.run(t, `
		kubeadm reset --force --skip-phases remove-etcd-member
		test ! -e /etc/kubernetes/pki/etcd
		etcd-pilot manifest systemd -- `+adoptFlags+` > /etc/systemd/system/etcd-pilot-main.service
		systemctl enable --now etcd-pilot-main
		etcd-pilot pki client --pki-dir /etc/etcd-pilot/pki --name test --out /root/client`)
	g.awaitReady(t, mainAgent, etcd3, 2)
	g.await(t, curlEtcd+readBefore)
}

func retire(t *testing.T, g guest) {
	g.run(t, `
		etcd-pilot member remove master-a `+mainStore+`
		etcd-pilot set-members 1 `+mainStore+`
		systemctl disable --now etcd-pilot-main`)
	g.awaitReady(t, agentB, etcd3, 1)
}

// joinWithPod runs every phase of the join. The second master has the control plane, and NAT stands in for its load balancer.
func joinWithPod(t *testing.T, g guest) {
	g.run(t, `
		balance='iptables -t nat -A OUTPUT -d 10.77.0.1 -p tcp --dport 6443 -j DNAT --to-destination 10.77.0.4'
		$balance
		/opt/guest/on-master-b $balance
		for program in kube-apiserver kube-controller-manager; do
			systemd-run --unit $program-b /opt/guest/on-master-b $program \
				$(sed -n 's/^    - --/--/p' /root/master-b/etc/kubernetes/manifests/$program.yaml)
		done`)
	g.await(t, "/opt/guest/on-master-b "+kubectl+"get configmap kubeadm-config -o jsonpath={.data.ClusterConfiguration} > cluster.yaml")
	g.run(t, `
		find /var/lib/etcd-pilot -mindepth 1 -delete
		etcd-pilot manifest static-pod `+ourImage+` -- `+masterC+` > /root/pod.yaml
		mv /root/pod.yaml `+ourPod+`
		etcd-pilot set-members 2 --no-wait `+mainStore+`
		key=$(/opt/guest/on-master-b kubeadm init phase upload-certs --upload-certs --config cluster.yaml | tail -n 1)
		$(/opt/guest/on-master-b kubeadm token create --print-join-command) --control-plane --certificate-key "$key" \
			--node-name master-c --apiserver-advertise-address 10.77.0.2 --ignore-preflight-errors ImagePull,NumCPU`)
	g.awaitReady(t, agentB, etcd3, 2)
	if got := g.await(t, kubectl+"--server https://10.77.0.2:6443 get configmap before -o jsonpath={.data.key}"); got != "value" {
		t.Errorf("through the new master, the configmap holds %q", got)
	}
}

func resetBesideUnit(t *testing.T, g guest) {
	const agentAndEtcd = "cat /sys/fs/cgroup/system.slice/etcd-pilot-main.service/cgroup.procs"
	g.run(t, `
		systemctl stop kube-apiserver-b kube-controller-manager-b
		rm `+ourPod+`
		while pgrep -f -- '--name[= ]master-c' | grep -vx $$; do sleep 1; done
		etcd-pilot manifest systemd -- `+masterC+` > /etc/systemd/system/etcd-pilot-main.service
		systemctl daemon-reload
		systemctl enable --now etcd-pilot-main
		etcd-pilot wait `+mainStore)
	before := g.run(t, agentAndEtcd)
	g.run(t, "kubeadm reset --force --skip-phases remove-etcd-member")
	if after := g.run(t, agentAndEtcd); after != before {
		t.Errorf("the unit had the processes %q, and has %q", before, after)
	}
	g.awaitReady(t, agentB, etcd3, 2)
	g.run(t, strings.Replace(curlEtcd, "10.77.0.1", "10.77.0.2", 1)+readBefore)
}
