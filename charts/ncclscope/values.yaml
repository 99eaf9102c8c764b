# values.schema.json checks these, and refuses any other.

# One image serves as the operator and as the two containers added to each profiled pod.
image:
  # Required: where you pushed the image.
  repository: ""
  # A mirror, which replaces the registry in the repository's name. Defaults to global.imageRegistry.
  registry: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:…, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace to pull the operator with, each a name or {name: NAME}.
imagePullSecrets: []

agent:
  # Secrets that are added to each profiled pod's imagePullSecrets. Each profiled namespace must have them.
  imagePullSecrets: []
  # The ranges that pods' addresses are in, and nodes' if jobs use the host's network. The operator calls no agent
  # outside them. By default it calls any address that a pod can have.
  networks: []

# The label `cluster` on jobs' series. Leave it empty if Prometheus adds that label itself. A series' own label hides an
# external one, and Mimir deduplicates Prometheus's replicas by that.
clusterName: ""

# The switch for the whole fleet: no profile acts more boldly than this. Active, DryRun or Off, as in a profile.
mode: Active

# An NcclProfile that the operator keeps in every namespace that the selector matches. Tenants cannot edit or delete it.
defaultProfile:
  enabled: false
  # A label selector, with matchLabels or matchExpressions. By default, all that the release looks after.
  namespaceSelector: {}
  # Its priority defaults to -1000, so that a namespace's own profiles win.
  spec: {}
  # Hold a namespace's own profiles to it: they get its values in all fields but podSelector, priority and those in
  # allowOverrides. Needs Kubernetes 1.30.
  enforce: false
  # Such as [detection.stalls.after, env]. With `mode`, tenants may also opt pods and namespaces out by their labels.
  allowOverrides: []

restart:
  # Whether profiles' spec.restart is obeyed: Off, DryRun or On. Only On lets the operator evict pods. DryRun says in each
  # profile's status and Events what would be done. Needs Kubernetes 1.30.
  mode: "Off"

# Look after only these namespaces, which must exist, and have no rights in others. By default, all.
watchNamespaces: []
# Namespaces that another release looks after: this one changes neither their pods nor their profiles.
ignoreNamespaces: []
# Namespaces whose pods are never sent to the webhook, besides kube-system and the release's own. A profile there
# says so.
excludedNamespaces: []

# Of several releases in a cluster, one has these on.
installCRDs: true
# Add NcclProfiles and NcclProbes to the built-in view, edit and admin roles.
aggregateRoles: true

certManager:
  # Have cert-manager issue the webhook's certificate, which the operator otherwise does itself.
  enabled: false
  # Such as {kind: ClusterIssuer, name: internal}. By default the chart adds an authority of its own.
  issuerRef: {}

nodes:
  # Let the operator watch Nodes' labels and conditions. Without it no finding names a switch or quotes a condition,
  # and profiles and probes cannot select nodes.
  readLabels: true
  # Node labels that say what nodes share, the nearest switch first. Slow links that share one are one finding, which
  # names it. By default, those of Topograph, AWS, GKE, OCI and the GPU Operator. Needs readLabels.
  topologyLabels: []

probes:
  # Run NcclProbes, for which the operator may create and delete their pods. Needs Kubernetes 1.30.
  enabled: true

# The operator remembers the hardware findings of jobs and probes.
placement:
  # Let it label the Nodes that they blame, which profiles can then have their pods avoid.
  markNodes: false
  # The namespaces whose jobs and probes are believed, or "*" for all. A tenant can forge a finding, so markNodes
  # needs this said, and so does the narrowing of one namespace's findings by another's. With none listed, the
  # admin's own findings of the fabric count all.
  evidenceNamespaces: []
  # A label selector for the Nodes that may be marked, with matchLabels or matchExpressions. By default, all.
  nodeSelector: {}
  # The largest share of those that is marked at one time, rounded down to whole nodes.
  maxMarkedPercent: 25
  # How long a finding is remembered after it was last seen.
  forgetAfter: 7d

# Once a suspect node has no job, probe it against good ones. See docs/fencing.md.
confirm:
  # Off, DryRun or On. A dry run only says in Events what it would do.
  mode: "Off"
  # Where the probes run. Whoever may write there can have a node fenced. By default the chart makes ncclscope-probes.
  namespace: ""
  # A label selector for the Nodes that may be probed, serve as partners and be fenced. By default, all.
  nodeSelector: {}
  # An NcclProbe's transport, podTemplate, interface, expectedRatePerGPU, slowBelowPercent and timeout. To test RDMA it
  # needs `transport: NCCL`, and a pod that has your image and a node's GPUs and NICs.
  probe: {}
  # The time between two probes of one node, such as one that waits for its repair.
  interval: 30m

# Give a Node that fails that probe the condition NcclHardwareFault, until it passes one.
fence:
  # Off, DryRun or On.
  mode: "Off"
  # Also give it the taint ncclscope.dev/fenced:NoSchedule, which keeps new pods away and leaves running ones alone.
  taint: false
  # No node is fenced while more than this share of the GPU nodes looks bad. It is rounded down, but not below one node.
  maxUnhealthyPercent: 10

prometheus:
  # Make PodMonitors where their CRD exists. HTTP service discovery lists whatever has none.
  podMonitors: true
  # Labels for every PodMonitor, and for the PrometheusRule. kube-prometheus-stack needs `release: <its Helm release>`.
  monitorLabels: {}
  # Google's Managed Service for Prometheus, which bills for each sample.
  google:
    # Make a PodMonitoring for each job and for the operator, and ClusterRules for the alerts.
    enabled: false
    # Where its collectors run, which may then read the token's Secret. On Autopilot it is gke-gmp-system.
    namespace: gmp-system
  # The operator's metrics and service discovery ask for a bearer token, which it generates in its own Secret. To
  # choose the token yourself, name a Secret in the release's namespace that has it in the key `token`.
  tokenSecret: ""
  # Where the operator reads back whether jobs are scraped: Prometheus, Mimir, Thanos or VictoriaMetrics. The Secrets
  # are in the release's namespace.
  query:
    # Such as http://prometheus-operated.monitoring:9090. With none, nothing is read.
    url: ""
    # Or a Secret whose key `url` has it, with user:password@ before the host.
    urlSecret: ""
    tenant: ""
    # Defaults to X-Scope-OrgID. Thanos wants THANOS-TENANT.
    tenantHeader: ""
    # A Secret whose key `token` is a bearer token.
    tokenSecret: ""
    # A Secret whose key `ca.crt` has the authorities to trust. HTTPS needs it: the image has none.
    caSecret: ""
    interval: 30s

grafana:
  # Such as https://grafana.example.com, for the links in alerts.
  url: ""
  # The name or UID of the data source that dashboards open on. By default, Grafana's default.
  datasource: ""
  # Labels for every dashboard's object. A ConfigMap also has grafana_dashboard: "1", unless that is set here.
  dashboardLabels: {}
  # The dashboards that belong to no job. One release in a Grafana may have them: by default, the one with installCRDs.
  fleet:
    enabled: null
    folder: NCCL
  operator:
    # Make grafana-operator's GrafanaDashboards, where their CRD exists, and not ConfigMaps for Grafana's sidecar.
    enabled: false
    # A label selector for the Grafanas, in any namespace. By default, all.
    instanceSelector: {}

# A PrometheusRule where its CRD exists, and else a ConfigMap with the rule file.
alerts:
  # One release in a cluster has them: by default, the one with installCRDs.
  enabled: null
  # Labels for every alert, such as the team that is called.
  labels: {}
  # Where your copy of the project's docs/ can be read, for the links in alerts.
  docsURL: ""
  # By kind: SlowLink, SlowNode, Straggler, Hang, StalledLink, FlappingLink, Crash, Slowdown, JobSilent, FabricFault or
  # OperatorDown. Such as `Straggler: {enabled: true, severity: info, for: 10m, labels: {team: ml}}`.
  rules: {}

log:
  # Or text.
  format: json
  level: info

# The operator's own pods. The agents' resources are set in each NcclProfile.
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 128Mi
# For a control plane that has no route to pods, as on EKS with an overlay network. Each replica then needs a node of
# its own, and the namespace must allow Pod Security's `privileged` level.
hostNetwork: false
ports:
  # Defaults to 10250, which firewalls let through for the kubelet, or with hostNetwork to 10280. On Fargate the
  # kubelet shares the pod's address, so choose another.
  webhook: null
  # Of metrics, probes and service discovery. Defaults to 8080, or with hostNetwork to 10281.
  http: null
nodeSelector: {}
tolerations: []
# By default replicas prefer different nodes.
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
