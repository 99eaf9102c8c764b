# It never blocks a drain for good: one replica may always go, and so may any that is not ready.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ncclscope.selector" . | nindent 6 }}
