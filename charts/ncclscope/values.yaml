# One image serves as the operator and as the two containers added to each profiled pod, so every GPU node
# must be able to pull it with no pull secret.
image:
  # Required: where you pushed the image.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Namespaces whose pods are never sent to the webhook, besides kube-system and the release's own.
excludedNamespaces: []

nodes:
  # Let the operator watch Nodes, of which it asks only for the metadata. A profile needs this to expect
  # different rates of different nodes.
  readLabels: false
  # Node labels that say what nodes share, such as a switch or a rack. Slow links that share one are one
  # finding, which names it. Needs readLabels.
  topologyLabels: []

prometheus:
  # Make PodMonitors where their CRD exists. HTTP service discovery lists whatever has none.
  podMonitors: true
  # Labels for every PodMonitor. kube-prometheus-stack needs `release: <its Helm release>`.
  monitorLabels: {}

# The operator's own pod. The agents' resources are set in each NcclProfile.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
nodeSelector: {}
tolerations: []
