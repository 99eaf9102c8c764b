apiVersion: v1
kind: Namespace
metadata:
  name: ncclscope
  labels:
    pod-security.kubernetes.io/enforce: restricted
