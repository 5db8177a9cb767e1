---
apiVersion: batch/v1
kind: Job
metadata:
  name: "train-909c32a5523d46fa"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "lightning-digits"
    respot/scope: "3b8a8cdc09856759"
    respot/key: "train-909c32a5523d46fa"
    respot/capacity: spot
  annotations:
    respot/pipeline: "lightning-digits"
    respot/label: "train"
    respot/needs: ""
spec:
  backoffLimit: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: Ignore
        onExitCodes: {containerName: task, operator: In, values: [75]}
      - action: FailJob
        onExitCodes: {containerName: task, operator: NotIn, values: [69, 137, 143]}
  template:
    metadata:
      labels:
        app.kubernetes.io/managed-by: respot
        respot/pipeline: "lightning-digits"
        respot/scope: "3b8a8cdc09856759"
      annotations:
        respot/pipeline: "lightning-digits"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      containers:
        - name: task
          image: "registry.example/train:1"
          command: ["respot"]
          args:
            - "exec"
            - "--store=s3://models/examples"
            - "--key=train-909c32a5523d46fa"
            - "--name=train"
            - "--workdir=/respot"
            - "--code=e8a7a56712985bfc5ea18d0cea828f2a"
            - "--resume-args=--ckpt_path {path}"
            - "--checkpoint-format=lightning"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=lightning-digits"
            - "--"
            - "sh"
            - "-ec"
            - "python train.py --epochs 20 --root /respot/checkpoints --export /respot/output"
          resources: {"requests": {}, "limits": {}}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: RESPOT_JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          volumeMounts:
            - {name: work, mountPath: "/respot"}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: work, emptyDir: {}}
        - {name: shm, emptyDir: {"medium": "Memory"}}
