# The fault campaign's job. Rank N runs on nodeN, and repeats a recorded training step until it is told to end.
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
      # So that the campaign can signal an agent.
      shareProcessNamespace: true
      schedulingGates: [{name: example.com/placement}]
      containers:
        - name: trainer
          image: example.com/trainer:local
          args: [/recording, --rank=$(RANK), "--rendezvous=train-0.train:29500", --laps=/laps]
          env:
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-completion-index']"}}
            - {name: WORLD_SIZE, value: "4"}
          resources: {limits: {nvidia.com/gpu: 1}}
          securityContext: {runAsUser: 0, capabilities: {add: [SYS_NICE]}}
          volumeMounts: [{name: laps, mountPath: /laps}]
      volumes: [{name: laps, hostPath: {path: FOLDER}}]
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: train}
