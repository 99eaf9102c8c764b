# Serves a model with vLLM on Ray, on two nodes of four GPUs. Apply an NcclProfile first, such as
# ../profile/profile.yaml. The status names the RayCluster that KubeRay makes, which is chat with a random suffix.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: chat
spec:
  serveConfigV2: |
    applications:
      - name: chat
        import_path: ray.serve.llm:build_openai_app
        args:
          llm_configs:
            - model_loading_config: {model_id: chat, model_source: Qwen/Qwen3-32B}
              engine_kwargs: {tensor_parallel_size: 4, pipeline_parallel_size: 2}
  rayClusterConfig:
    rayVersion: 2.53.0
    # It has no GPU, and so is left alone.
    headGroupSpec:
      template:
        spec:
          containers:
            - name: head
              image: rayproject/ray-llm:2.53.0-py311-cu128
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: 2, memory: 8Gi}
    # Ray's workers inherit the plugin's variables from their container, and KubeRay mounts /dev/shm.
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        template:
          spec:
            containers:
              - name: worker
                image: rayproject/ray-llm:2.53.0-py311-cu128
                resources:
                  limits: {cpu: 24, memory: 128Gi, nvidia.com/gpu: 4}
