# A muster store that outlives any one node: three pods that keep their state in etcd, of which one
# is active. Use it in place of store.yaml. It needs the Secret `muster`, which docs/deploy.md shows
# how to create, and an etcd of your own, whose members go in `--state` below.
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  # Only the active store is ready, so this leads to it.
  selector: {app: muster}
  ports:
    - {port: 29400, targetPort: store}
---
apiVersion: v1
kind: Service
metadata:
  name: muster-all
spec:
  # This name resolves to every pod, and muster's clients find the active one. It also leads to the
  # ports that `muster env --job` opens.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: muster}
  ports:
    - {port: 29400, targetPort: store}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  serviceName: muster-all
  replicas: 3
  # A standby is never ready, so Kubernetes must not wait for one pod before it handles the next. To
  # upgrade, delete the standbys' pods, and then the active one.
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: muster}
  template:
    metadata:
      labels: {app: muster}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: muster}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: example.com/muster # Built from deploy/Dockerfile.
          args:
            - serve
            - --state=etcd://etcd-0.etcd,etcd-1.etcd,etcd-2.etcd/muster
            - --token-file
            - /etc/muster/token
            - --log-format=json
          # If etcd has users, put ETCDCTL_USER and ETCDCTL_PASSWORD in this Secret.
          envFrom:
            - secretRef: {name: muster-etcd, optional: true}
          ports:
            - {name: store, containerPort: 29400}
          readinessProbe:
            httpGet: {path: /readyz, port: store}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: store}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: muster, defaultMode: 0440}
