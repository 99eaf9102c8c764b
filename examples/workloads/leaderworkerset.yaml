# Serves a model with vLLM on two nodes of eight GPUs. Apply an NcclProfile first, such as ../profile/profile.yaml.
# The status calls it LeaderWorkerSet/chat, however many groups it has.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    leaderTemplate:
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai:v0.13.0
            command: [vllm, serve, Qwen/Qwen3-235B-A22B]
            args:
              - --tensor-parallel-size=8
              - --pipeline-parallel-size=2
              - --nnodes=2
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --node-rank=0
            readinessProbe:
              httpGet: {path: /health, port: 8000}
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: shm, emptyDir: {medium: Memory}}
    workerTemplate:
      spec:
        containers:
          - name: vllm
            image: vllm/vllm-openai:v0.13.0
            command: [vllm, serve, Qwen/Qwen3-235B-A22B]
            args:
              - --tensor-parallel-size=8
              - --pipeline-parallel-size=2
              - --nnodes=2
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --headless
            resources:
              limits: {nvidia.com/gpu: 8}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: shm, emptyDir: {medium: Memory}}
