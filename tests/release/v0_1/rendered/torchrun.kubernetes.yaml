---
apiVersion: v1
kind: Service
metadata:
  name: "train-2553516253be6f19"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/scope: "20850a71d451349e"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: "train-2553516253be6f19"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "train-2553516253be6f19"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "two-nodes"
    respot/scope: "20850a71d451349e"
    respot/key: "train-2553516253be6f19"
    respot/capacity: spot
  annotations:
    respot/pipeline: "two-nodes"
    respot/label: "train"
    respot/needs: ""
spec:
  backoffLimit: 12
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore
        onExitCodes: {containerName: task, operator: In, values: [75]}
      - action: FailJob
        onExitCodes: {containerName: task, operator: NotIn, values: [69, 137, 143]}
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/managed-by: respot
        respot/pipeline: "two-nodes"
        respot/scope: "20850a71d451349e"
      annotations:
        respot/pipeline: "two-nodes"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      subdomain: "train-2553516253be6f19"
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      containers:
        - name: task
          image: "registry.example/train:1"
          command: ["respot"]
          args:
            - "exec"
            - "--node-rank=$(NODE_RANK)"
            - "--store=s3://models/examples"
            - "--key=train-2553516253be6f19"
            - "--name=train"
            - "--workdir=/respot"
            - "--code=42cff8efc44088d40cb954ac18414c0b"
            - "--env=OMP_NUM_THREADS=1"
            - "--nodes=2"
            - "--keep=3"
            - "--every=1"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=two-nodes"
            - "--"
            - "sh"
            - "-ec"
            - "torchrun --nproc-per-node 1 train.py --steps 1500"
          resources: {"requests": {}, "limits": {}}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: RESPOT_JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - {name: NNODES, value: "2"}
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: MASTER_ADDR, value: "train-2553516253be6f19-0.train-2553516253be6f19"}
            - {name: MASTER_PORT, value: "29500"}
          volumeMounts:
            - {name: work, mountPath: "/respot"}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: work, emptyDir: {}}
        - {name: shm, emptyDir: {"medium": "Memory"}}
