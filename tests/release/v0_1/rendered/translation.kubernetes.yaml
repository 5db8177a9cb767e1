---
apiVersion: batch/v1
kind: Job
metadata:
  name: "clean-dataset-toy-books-v1-0c6bc9d394a2c727"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "clean-dataset-toy-books-v1-0c6bc9d394a2c727"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "clean[dataset=toy_Books/v1]"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=clean-dataset-toy-books-v1-0c6bc9d394a2c727"
            - "--name=clean[dataset=toy_Books/v1]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_Books/v1 | python clean.py > /respot/output/pairs.tsv"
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
  name: "clean-dataset-toy-news-v2-32fac55b0e21fc00"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "clean-dataset-toy-news-v2-32fac55b0e21fc00"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "clean[dataset=toy_News/v2]"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=clean-dataset-toy-news-v2-32fac55b0e21fc00"
            - "--name=clean[dataset=toy_News/v2]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_News/v2 | python clean.py > /respot/output/pairs.tsv"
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
  name: "clean-dataset-toy-subtitles-v2018-a22949521cb63e2b"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "clean-dataset-toy-subtitles-v2018-a22949521cb63e2b"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "clean[dataset=toy_Subtitles/v2018]"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=clean-dataset-toy-subtitles-v2018-a22949521cb63e2b"
            - "--name=clean[dataset=toy_Subtitles/v2018]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_Subtitles/v2018 | python clean.py > /respot/output/pairs.tsv"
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
  name: "split-efed472b1ce96727"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "split-efed472b1ce96727"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "split"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=split-efed472b1ce96727"
            - "--name=split"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_Crawl/2021 | cut -f1 | python split.py 3 /respot/output"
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
  name: "merge-985d432ba3d07e26"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "merge-985d432ba3d07e26"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "merge"
    respot/needs: "clean"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=merge-985d432ba3d07e26"
            - "--name=merge"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=cd0b285237c73b454f5ed246a8094dbb"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "for part in /respot/inputs/clean/dataset=toy_Books%2Fv1 /respot/inputs/clean/dataset=toy_News%2Fv2 /respot/inputs/clean/dataset=toy_Subtitles%2Fv2018; do cat \"$$part/pairs.tsv\"; done > /respot/output/pairs.tsv"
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
  name: "train-844b950c8224283a"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "train-844b950c8224283a"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "train"
    respot/needs: "merge"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=train-844b950c8224283a"
            - "--name=train"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=2caab8f2aa5d001cae4df59bace27242"
            - "--env=OMP_NUM_THREADS=1"
            - "--checkpoint-format=marian"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--metrics=marian"
            - "--"
            - "sh"
            - "-ec"
            - "python train.py --train-sets /respot/inputs/merge/pairs.tsv --model /respot/checkpoints/model.npz --after-batches 6000 --save-freq 500"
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
  name: "translate-chunk-0-77d396a2424a70ee"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "translate-chunk-0-77d396a2424a70ee"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "translate[chunk=0]"
    respot/needs: "train split"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=translate-chunk-0-77d396a2424a70ee"
            - "--name=translate[chunk=0]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=e7e1f23a16273280e3bb6b4805906b34"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python translate.py /respot/inputs/train < /respot/inputs/split/0.txt > /respot/output/out.txt"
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
  name: "translate-chunk-1-3a2966a65009cadd"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "translate-chunk-1-3a2966a65009cadd"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "translate[chunk=1]"
    respot/needs: "train split"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=translate-chunk-1-3a2966a65009cadd"
            - "--name=translate[chunk=1]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=5bc6cac9ce57816496a34cd4258aa691"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python translate.py /respot/inputs/train < /respot/inputs/split/1.txt > /respot/output/out.txt"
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
  name: "translate-chunk-2-59a7c716e2713764"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "translate-chunk-2-59a7c716e2713764"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "translate[chunk=2]"
    respot/needs: "train split"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=translate-chunk-2-59a7c716e2713764"
            - "--name=translate[chunk=2]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=32c1809e3137a004c4e69a595105f18a"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python translate.py /respot/inputs/train < /respot/inputs/split/2.txt > /respot/output/out.txt"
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
  name: "evaluate-dataset-toy-devtest-v1-7b02083fd6f94224"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "evaluate-dataset-toy-devtest-v1-7b02083fd6f94224"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "evaluate[dataset=toy_Devtest/v1]"
    respot/needs: "train"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=evaluate-dataset-toy-devtest-v1-7b02083fd6f94224"
            - "--name=evaluate[dataset=toy_Devtest/v1]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=8d64716182c672a325e1b735f711a482"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_Devtest/v1 | python clean.py | python evaluate.py /respot/inputs/train /respot/output"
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
  name: "evaluate-dataset-toy-talks-v1-580b8e7e4b055b86"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "evaluate-dataset-toy-talks-v1-580b8e7e4b055b86"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "evaluate[dataset=toy_Talks/v1]"
    respot/needs: "train"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=evaluate-dataset-toy-talks-v1-580b8e7e4b055b86"
            - "--name=evaluate[dataset=toy_Talks/v1]"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=8d64716182c672a325e1b735f711a482"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "python corpus.py toy_Talks/v1 | python clean.py | python evaluate.py /respot/inputs/train /respot/output"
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
  name: "collect-9ab576697995da77"
  labels:
    app.kubernetes.io/managed-by: respot
    respot/pipeline: "toy-translation"
    respot/scope: "6838fda2445872ca"
    respot/key: "collect-9ab576697995da77"
    respot/capacity: spot
  annotations:
    respot/pipeline: "toy-translation"
    respot/label: "collect"
    respot/needs: "translate"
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
        respot/pipeline: "toy-translation"
        respot/scope: "6838fda2445872ca"
      annotations:
        respot/pipeline: "toy-translation"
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
            - "--key=collect-9ab576697995da77"
            - "--name=collect"
            - "--workdir=/respot"
            - "--code=007f4e9cde7ff1abefd58b6bf8b32a22"
            - "--inputs=d76db558869e51d3ad53cf08af3cfde5"
            - "--env=OMP_NUM_THREADS=1"
            - "--keep=3"
            - "--every=600"
            - "--retries=2"
            - "--give-up-after=20"
            - "--grace=30"
            - "--wandb-group=toy-translation"
            - "--"
            - "sh"
            - "-ec"
            - "for part in /respot/inputs/translate/chunk=0 /respot/inputs/translate/chunk=1 /respot/inputs/translate/chunk=2; do cat \"$$part/out.txt\"; done > /respot/output/out.txt"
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
