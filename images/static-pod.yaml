apiVersion: v1
kind: Pod
metadata:
  name: etcd-pilot-main
  namespace: kube-system
  labels:
    k8s-app: etcd-pilot-main
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  terminationGracePeriodSeconds: 30
  containers:
  - name: etcd-pilot
    image: "etcd-pilot:0.0.0-dev"
    imagePullPolicy: IfNotPresent
    args:
    - agent
    - "--data-dir=/mnt/etcd"
    - "--dns-suffix=.internal.example.com"
    - "--listen-localhost"
    - "--pki-dir=/etc/etcd-pilot/pki"
    - "--store=s3://my-bucket/etcd/main"
    env:
    - name: AWS_REGION
      value: "eu-west-1"
    resources:
      requests:
        cpu: 200m
        memory: 256Mi
    # This fails only if the agent itself is stuck, never because the store or the peers are unreachable.
    livenessProbe:
      httpGet:
        path: /healthz
        port: 3986
        host: "127.0.0.1"
      initialDelaySeconds: 15
      timeoutSeconds: 10
      failureThreshold: 6
    readinessProbe:
      httpGet:
        path: /readyz
        port: 3986
        host: "127.0.0.1"
      periodSeconds: 2
      timeoutSeconds: 5
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      seccompProfile:
        type: RuntimeDefault
      capabilities:
        drop: [ALL]
        add: [DAC_OVERRIDE, NET_BIND_SERVICE]
    volumeMounts:
    - name: host-0
      mountPath: "/etc/etcd-pilot/pki"
      readOnly: true
    - name: host-1
      mountPath: "/etc/hosts"
    - name: host-2
      mountPath: "/mnt/etcd"
    - name: host-3
      mountPath: "/opt"
      readOnly: true
  volumes:
  - name: host-0
    hostPath:
      path: "/etc/etcd-pilot/pki"
      type: Directory
  - name: host-1
    hostPath:
      path: "/etc/hosts"
      type: File
  - name: host-2
    hostPath:
      path: "/mnt/etcd"
      type: Directory
  - name: host-3
    hostPath:
      path: "/opt"
      type: DirectoryOrCreate
