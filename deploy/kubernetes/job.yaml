# Checks two nodes, then trains on them, meeting at the store of store.yaml. For more nodes, change
# `completions`, `parallelism` and `--nnodes` together.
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
      # An evicted pod is replaced. When muster gives up, trying again would not help.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2, 6]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: example.com/train # Yours, with muster's wheel installed.
          command: [muster, run, --check, --nnodes, "2", --max-restarts, "3", train.py]
          env:
            - {name: MUSTER_ADDR, value: muster}
            - name: MUSTER_TOKEN
              valueFrom:
                secretKeyRef: {name: muster, key: token}
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            # NCCL and data loaders need more than a container's 64 MiB.
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
