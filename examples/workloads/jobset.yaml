# Trains on two nodes of eight GPUs. Apply an NcclProfile first, such as ../profile/profile.yaml.
# The status calls it JobSet/llama, and each restart of the whole set is a new attempt.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama
spec:
  failurePolicy: {maxRestarts: 3}
  replicatedJobs:
    - name: node
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: trainer
                  # Yours, with NCCL 2.27 or later.
                  image: registry.example.com/trainer:1
                  command:
                    - torchrun
                    - --nnodes=2
                    - --nproc-per-node=8
                    - --node-rank=$(NODE_RANK)
                    - --master-addr=llama-node-0-0.llama
                    - train.py
                  env:
                    - name: NODE_RANK
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
                  resources:
                    limits: {nvidia.com/gpu: 8}
                  volumeMounts:
                    - {name: shm, mountPath: /dev/shm}
              volumes:
                # The default 64 MiB is too little for NCCL, and for timing operations inside a node.
                - {name: shm, emptyDir: {medium: Memory}}
