---
apiVersion: batch/v1
kind: Job
metadata:
  name: "finetune-05e651ba0a623d00"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "distilgpt2"
    respot/scope: "41a621a26ae808b4"
    respot/key: "finetune-05e651ba0a623d00"
    respot/capacity: spot
  annotations:
    respot/pipeline: "distilgpt2"
    respot/label: "finetune"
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
        respot/pipeline: "distilgpt2"
        respot/scope: "41a621a26ae808b4"
      annotations:
        respot/pipeline: "distilgpt2"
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
            - "--key=finetune-05e651ba0a623d00"
            - "--name=finetune"
            - "--workdir=/respot"
            - "--code=aec69579048aae158289145a4b7ad1b6"
            - "--resume-args=--resume_from_checkpoint {path}"
            - "--checkpoint-format=huggingface"
            - "--keep=1"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=distilgpt2"
            - "--"
            - "sh"
            - "-ec"
            - "python finetune.py --model distilbert/distilgpt2 --max_steps 40 --output_dir /respot/checkpoints --export_dir /respot/output"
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
