# Only for a namespace that already denies ingress by default. As the first policy on a job's pods, it would cut
# NCCL's own traffic. Agents open no connections, so they need no egress.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ncclscope-agents
spec:
  podSelector:
    matchExpressions: [{key: ncclscope.dev/job-id, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        # With the chart's hostNetwork, the operator calls from its nodes: give their range as an ipBlock instead.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ncclscope}
          podSelector:
            matchLabels: {app.kubernetes.io/name: ncclscope}
        # Where Prometheus runs.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 61000, endPort: 64999}]
