apiVersion: v2
name: ncclscope
description: Profiles NCCL across GPU jobs, and names degraded links within seconds
type: application
version: 0.1.0
appVersion: 0.1.0
# The agent is a native sidecar.
kubeVersion: ">=1.29.0-0"
keywords: [nccl, gpu, profiling]
