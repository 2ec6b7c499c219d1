# One muster store, shared by all jobs in a namespace. It needs the Secret `muster`, which
# docs/deploy.md shows how to create.
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  # A headless Service's name resolves to the pod itself, so clients can also reach the ports that
  # `muster env --job` opens.
  clusterIP: None
  selector: {app: muster}
  ports:
    - {port: 29400, targetPort: store}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  serviceName: muster
  # Keep this at 1. A second replica would be a separate store that shares nothing with the first.
  # replicated-store.yaml has standbys.
  replicas: 1
  selector:
    matchLabels: {app: muster}
  template:
    metadata:
      labels: {app: muster}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: store
          image: example.com/muster # Built from deploy/Dockerfile.
          args: [serve, --state, /var/lib/muster, --token-file, /etc/muster/token, --log-format, json]
          ports:
            - {name: store, containerPort: 29400}
          readinessProbe:
            httpGet: {path: /healthz, port: store}
            periodSeconds: 2
          # Loading a large state from a slow volume may take up to half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: store}
            periodSeconds: 2
            failureThreshold: 900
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
            - {name: state, mountPath: /var/lib/muster}
            - {name: token, mountPath: /etc/muster, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: muster, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
