# An Indexed Job of two pods with torchrun in each. The verdict becomes each pod's termination message.
#
#   kubectl create secret generic rankwatch --from-file=secret=<(head -c 32 /dev/urandom | base64)
#   kubectl apply -f job.yaml
#
# The image needs the job and the file rankwatch, here in /opt/rankwatch/bin.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 4
  podFailurePolicy:
    rules:
      # rankwatch has ended a hung job. Without this rule, the pods would start again.
      - action: FailJob
        onExitCodes: {containerName: train, operator: In, values: [124]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: trainer:1
          command: [/opt/rankwatch/bin/rankwatch, watch, --out=/runs/train, --hang-timeout=5m, --on-hang=kill, --]
          args:
            - torchrun
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --nproc-per-node=8
            - --master-addr=train-0.train
            - train.py
          env:
            - name: RANKWATCH_SECRET
              valueFrom:
                secretKeyRef: {name: rankwatch, key: secret}
          resources:
            limits: {nvidia.com/gpu: 8}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: runs, mountPath: /runs}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # With a PersistentVolumeClaim here, the run directory outlives the pods.
        - {name: runs, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
