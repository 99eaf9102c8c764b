# An ordinary four-rank training job, which knows nothing of ncclscope. Its trainer replays a recording.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    metadata:
      labels: {team: llm}
    spec:
      restartPolicy: Never
      subdomain: train
      # Lifted once rank N is tied to nodeN, so that the nodes have the names they had in the recording.
      schedulingGates: [{name: example.com/placement}]
      containers:
        - name: trainer
          image: example.com/trainer:local
          args: [/recording, --rank=$(RANK), "--rendezvous=train-0.train:29500"]
          env:
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-completion-index']"}}
            - {name: WORLD_SIZE, value: "4"}
          resources: {limits: {nvidia.com/gpu: 1}}
          # Real-time priority keeps the replay punctual on a machine that also runs the whole cluster.
          securityContext: {runAsUser: 0, capabilities: {add: [SYS_NICE]}}
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
