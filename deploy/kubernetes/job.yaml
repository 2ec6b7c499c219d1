# Checks two nodes, then trains on them. The pods rendezvous at the store from store.yaml. For more
# nodes, change `completions`, `parallelism` and `--nnodes` together.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podFailurePolicy:
    rules:
      # Replace a pod that is evicted, or deleted, in which case muster exits 143. Fail the Job if
      # muster exits 1 (the check failed, or no restarts are left), 2 (bad usage) or 6 (refused),
      # since a new pod would not help.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2, 6]}
  template:
    spec:
      restartPolicy: Never
      # This is longer than the 30 s that muster gives the workers to save a checkpoint.
      terminationGracePeriodSeconds: 45
      containers:
        - name: train
          image: example.com/train # Your training image, with muster's wheel installed.
          command: [muster, run, --check, --nnodes, "2", --max-restarts, "3", train.py]
          env:
            - {name: MUSTER_ADDR, value: muster}
            # With this, a pod that is replaced after the job has finished does not train again.
            # It also names the job if the pods are on the host's network.
            - name: MUSTER_LAUNCH_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['controller-uid']"}
            - name: MUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: muster, key: token}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            # NCCL and data loaders need more than a container's default 64 MiB of /dev/shm.
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
