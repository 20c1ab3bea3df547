# The node's IP is not the member's, so that a probe of the wrong one fails.
# Emulation is slow, so the keys are quick to make, and the control plane does only what kubeadm needs of it.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.77.0.1}
nodeRegistration:
  imagePullPolicy: Never
  ignorePreflightErrors: [NumCPU]
  kubeletExtraArgs: [{name: node-ip, value: 10.0.2.15}]
skipPhases: [addon]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
# Both this tag and the one to upgrade to lead to the same programs.
kubernetesVersion: v1.34.0
imageRepository: guest.invalid
controlPlaneEndpoint: 10.77.0.1:6443
encryptionAlgorithm: ECDSA-P256
etcd: {local: {imageTag: 3.6.17-0}}
apiServer:
  extraArgs: [{name: enable-priority-and-fairness, value: "false"}]
  extraVolumes: [{name: programs, hostPath: /opt/kubernetes, mountPath: /opt/kubernetes, readOnly: true}]
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}, {name: controllers, value: "bootstrapsigner,csrapproving,csrsigning"}]
  extraVolumes: [{name: programs, hostPath: /opt/kubernetes, mountPath: /opt/kubernetes, readOnly: true}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
  extraVolumes: [{name: programs, hostPath: /opt/kubernetes, mountPath: /opt/kubernetes, readOnly: true}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
resolvConf: ""
