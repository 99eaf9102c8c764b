# The defaults of the first release, which installed releases hold. Never edit this.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
excludedNamespaces: []
nodes:
  readLabels: false
  topologyLabels: []
prometheus:
  podMonitors: true
  monitorLabels: {}
resources:
  requests:
    cpu: 100m
    memory: 128Mi
nodeSelector: {}
tolerations: []
