---
apiVersion: batch/v1
kind: Job
metadata:
  name: "prepare-354f4e093ab3caef"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "digits"
    respot/scope: "7db4f6961ae56feb"
    respot/key: "prepare-354f4e093ab3caef"
    respot/capacity: spot
  annotations:
    respot/pipeline: "digits"
    respot/label: "prepare"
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
        respot/pipeline: "digits"
        respot/scope: "7db4f6961ae56feb"
      annotations:
        respot/pipeline: "digits"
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
            - "--key=prepare-354f4e093ab3caef"
            - "--name=prepare"
            - "--workdir=/respot"
            - "--code=203f1489888da2b87dcacd2d7616a672"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=digits"
            - "--"
            - "sh"
            - "-ec"
            - "python prepare.py --out /respot/output"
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "train-lr-1e-3-581a30fd0905c388"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "digits"
    respot/scope: "7db4f6961ae56feb"
    respot/key: "train-lr-1e-3-581a30fd0905c388"
    respot/capacity: spot
  annotations:
    respot/pipeline: "digits"
    respot/label: "train[lr=1e-3]"
    respot/needs: "prepare"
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
        respot/pipeline: "digits"
        respot/scope: "7db4f6961ae56feb"
      annotations:
        respot/pipeline: "digits"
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
            - "--key=train-lr-1e-3-581a30fd0905c388"
            - "--name=train[lr=1e-3]"
            - "--workdir=/respot"
            - "--code=203f1489888da2b87dcacd2d7616a672"
            - "--inputs=7bf9840f46425976a3ad28d2beb882bd"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=0.5"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=digits"
            - "--"
            - "sh"
            - "-ec"
            - "python train.py --data /respot/inputs/prepare/train.npz --lr 1e-3 --hidden 128 --steps 12000"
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "train-lr-3e-5-e86db9651db37043"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "digits"
    respot/scope: "7db4f6961ae56feb"
    respot/key: "train-lr-3e-5-e86db9651db37043"
    respot/capacity: spot
  annotations:
    respot/pipeline: "digits"
    respot/label: "train[lr=3e-5]"
    respot/needs: "prepare"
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
        respot/pipeline: "digits"
        respot/scope: "7db4f6961ae56feb"
      annotations:
        respot/pipeline: "digits"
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
            - "--key=train-lr-3e-5-e86db9651db37043"
            - "--name=train[lr=3e-5]"
            - "--workdir=/respot"
            - "--code=203f1489888da2b87dcacd2d7616a672"
            - "--inputs=7bf9840f46425976a3ad28d2beb882bd"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=0.5"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=digits"
            - "--"
            - "sh"
            - "-ec"
            - "python train.py --data /respot/inputs/prepare/train.npz --lr 3e-5 --hidden 128 --steps 12000"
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "evaluate-7c6a5be6351ceefa"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "digits"
    respot/scope: "7db4f6961ae56feb"
    respot/key: "evaluate-7c6a5be6351ceefa"
    respot/capacity: spot
  annotations:
    respot/pipeline: "digits"
    respot/label: "evaluate"
    respot/needs: "prepare train"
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
        respot/pipeline: "digits"
        respot/scope: "7db4f6961ae56feb"
      annotations:
        respot/pipeline: "digits"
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
            - "--key=evaluate-7c6a5be6351ceefa"
            - "--name=evaluate"
            - "--workdir=/respot"
            - "--code=203f1489888da2b87dcacd2d7616a672"
            - "--inputs=c9f732e97922a634fdebe49e5028275f"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=digits"
            - "--"
            - "sh"
            - "-ec"
            - "python evaluate.py --data /respot/inputs/prepare/test.npz --out /respot/output /respot/inputs/train/lr=1e-3 /respot/inputs/train/lr=3e-5"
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
