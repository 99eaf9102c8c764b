# Trains on two nodes of eight GPUs, with Kubeflow Trainer 2. Apply an NcclProfile first, such as
# ../profile/profile.yaml. The status calls it JobSet/tune, after the JobSet that Trainer makes of it.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch
  labels: {trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      # Yours, with NCCL 2.27 or later.
                      image: registry.example.com/trainer:1
                      volumeMounts:
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    # The default 64 MiB is too little for NCCL, and for timing operations inside a node.
                    - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: tune
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch}
  trainer:
    numNodes: 2
    command: [torchrun, train.py]
    resourcesPerNode:
      limits: {nvidia.com/gpu: 8}
