# Generated from operator/src/profile. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: ncclprofiles.ncclscope.dev
spec:
  group: ncclscope.dev
  names:
    kind: NcclProfile
    plural: ncclprofiles
    singular: ncclprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.totals.jobs
      name: Jobs
      type: integer
    - jsonPath: .status.pods.matched
      name: Matched
      type: integer
    - jsonPath: .status.pods.reporting
      name: Reporting
      type: integer
    - jsonPath: .status.health
      name: Health
      type: string
    - jsonPath: .status.totals.openFindings
      name: Findings
      type: integer
    - jsonPath: .status.worstFinding
      name: Worst Finding
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Profiles NCCL in the matching pods of its namespace, and names degraded links in its status.
        properties:
          spec:
            default: {}
            description: 'Which pods to profile, and how. Every field is optional: an empty spec profiles each GPU pod of the namespace. Pods are changed only as they are created.'
            properties:
              agent:
                default:
                  resources: {}
                description: The sidecar that reads what the plugin records.
                properties:
                  resources:
                    default: {}
                    description: The agent's CPU and memory. Requests and limits default to 200m and 128Mi. In a Guaranteed pod the requests are raised to the limits, so that it stays Guaranteed.
                    properties:
                      limits:
                        description: The most that the agent may use. Defaults to 200m and 128Mi, or to the requests if they are higher.
                        nullable: true
                        properties:
                          cpu:
                            description: CPU, such as 200m. A limit is from 10m to 8.
                            maxLength: 24
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGT]i|[mkMGT]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            description: Memory, such as 128Mi. A limit is from 64Mi to 8Gi.
                            maxLength: 24
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGT]i|[mkMGT]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        description: What the scheduler reserves. Defaults to the limits.
                        nullable: true
                        properties:
                          cpu:
                            description: CPU, such as 200m. A limit is from 10m to 8.
                            maxLength: 24
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGT]i|[mkMGT]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            description: Memory, such as 128Mi. A limit is from 64Mi to 8Gi.
                            maxLength: 24
                            nullable: true
                            pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGT]i|[mkMGT]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              containers:
                description: The names of the containers to profile. Defaults to those that ask for an NVIDIA GPU, as a resource or by a claim. Name them if they get their GPUs in another way, such as privilege.
                items:
                  maxLength: 63
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
              detail:
                default: Links
                description: How much to record. Links, the default, times operations and links. Operations is cheaper, but times no links and so finds no slow ones.
                enum:
                - Links
                - Operations
                type: string
              detection:
                default:
                  links:
                    slowBelowPercent: 80
                    slowFor: 10s
                  slowdowns:
                    enabled: true
                  stalls:
                    after: 1m
                    enabled: true
                  stragglers:
                    enabled: true
                    lateByPercent: 5
                    slowFor: 10s
                description: When to report a finding. A change applies to running jobs too.
                properties:
                  links:
                    default:
                      slowBelowPercent: 80
                      slowFor: 10s
                    description: When a link counts as slow.
                    properties:
                      expected:
                        description: The rates that nodes are built for; a node takes the first entry that selects it. Without one, a link is compared only with the job's other links and its own past, so a fabric that is slow everywhere from the start goes unnoticed.
                        items:
                          description: The rate of some nodes' links.
                          properties:
                            nodeSelector:
                              default: {}
                              description: 'The labels that a node must have. Defaults to every node. Any other selector needs the chart''s nodes.readLabels: see the RatesApplied condition.'
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    description: A requirement on one label.
                                    properties:
                                      key:
                                        description: The label's key.
                                        maxLength: 317
                                        minLength: 1
                                        type: string
                                      operator:
                                        description: How the label must relate to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for In and NotIn.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 256
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values, and Exists and DoesNotExist take none
                                      rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                                  maxItems: 32
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all have these values.
                                  maxProperties: 32
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                            ratePerGPU:
                              description: The nominal rate of each GPU's link, such as 400G, 400Gbps, 400 Gbit/s or 50GB/s.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: 'must be above zero, in a unit that tells bits from bytes: write 400G, 400Gbps or 400 Gbit/s for bits, or 50GB/s for bytes'
                                rule: self.matches('^ *[0-9]{1,6}([.][0-9]{1,3})? *(K|Kb|Kbps|Kb/s|Kbit|Kbit/s|Kbits/s|M|Mb|Mbps|Mb/s|Mbit|Mbit/s|Mbits/s|G|Gb|Gbps|Gb/s|Gbit|Gbit/s|Gbits/s|T|Tb|Tbps|Tb/s|Tbit|Tbit/s|Tbits/s|k|kbps|kbit|kbit/s|kbits/s|g|gbps|gbit|gbit/s|gbits/s|mbps|mbit|mbit/s|mbits/s|tbps|tbit|tbit/s|tbits/s|KB/s|MB/s|GB/s|TB/s|MiB/s|GiB/s) *$') && self.matches('[1-9]')
                          required:
                          - ratePerGPU
                          type: object
                        maxItems: 16
                        type: array
                      slowBelowPercent:
                        default: 80
                        description: A link is slow below this share of the rate that it should have. From 1 to 99; defaults to 80.
                        maximum: 99.0
                        minimum: 1.0
                        type: integer
                      slowFor:
                        default: 10s
                        description: How long a link must stay slow before it is reported. From 1s to 1h; defaults to 10s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be from 1s to 1h, with units of d, h, m or s, as in 1m30s
                          rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 1 && s <= 3600))'
                    type: object
                  slowdowns:
                    default:
                      enabled: true
                    description: Whether a job that has grown slower as a whole is reported.
                    properties:
                      enabled:
                        default: true
                        description: Whether to report training steps that have grown by 15% or more, where no other finding explains it. Defaults to true.
                        type: boolean
                    type: object
                  stalls:
                    default:
                      after: 1m
                      enabled: true
                    description: When a job counts as hung, or a link as stalled.
                    properties:
                      after:
                        default: 1m
                        description: How long nothing may move before it is reported. From 1s to 24h; defaults to 1m. A pause, such as for a checkpoint, may last ten times as long.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be from 1s to 24h, with units of d, h, m or s, as in 1m30s
                          rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 1 && s <= 86400))'
                      enabled:
                        default: true
                        description: Whether to report hangs, stalled links and crashes. Defaults to true.
                        type: boolean
                    type: object
                  stragglers:
                    default:
                      enabled: true
                      lateByPercent: 5
                      slowFor: 10s
                    description: When a rank counts as a straggler.
                    properties:
                      enabled:
                        default: true
                        description: Whether to report a rank that the others keep waiting for. Defaults to true.
                        type: boolean
                      lateByPercent:
                        default: 5
                        description: A rank is late by this share of a training step or more. From 1 to 99; defaults to 5.
                        maximum: 99.0
                        minimum: 1.0
                        type: integer
                      slowFor:
                        default: 10s
                        description: How long a rank must stay late before it is reported. From 1s to 1h; defaults to 10s.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be from 1s to 1h, with units of d, h, m or s, as in 1m30s
                          rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 1 && s <= 3600))'
                    type: object
                type: object
              env:
                description: More variables for the profiled containers. A container's own value wins, and so does one that its envFrom may hold. A value in the image's ENV does not.
                items:
                  description: An environment variable.
                  properties:
                    name:
                      description: Its name. Search paths, the loader's variables and the two that place the plugin are refused.
                      maxLength: 128
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                      type: string
                      x-kubernetes-validations:
                      - message: 'this would replace the image''s own value and could stop the job: set it in the pod'
                        rule: '!self.startsWith(''LD_'') && !(self in [''PATH'', ''PYTHONPATH''])'
                      - message: 'ncclscope sets this variable itself: remove it'
                        rule: '!(self in [''NCCL_PROFILER_PLUGIN'', ''NCCL_SCOPE_DIR''])'
                    value:
                      default: ''
                      description: Its value.
                      maxLength: 4096
                      pattern: ^[^\x00]*$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              grafana:
                default:
                  enabled: true
                  folder: NCCL
                description: Each job's dashboard.
                properties:
                  enabled:
                    default: true
                    description: Whether each job gets a ConfigMap that Grafana's dashboard sidecar loads. Defaults to true.
                    type: boolean
                  folder:
                    default: NCCL
                    description: The folder to put the dashboards in. Defaults to NCCL.
                    maxLength: 63
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be one folder''s name: no slash, and no dot at the start'
                      rule: self.matches('^[^./\\\\[:cntrl:]][^/\\\\[:cntrl:]]*$')
                type: object
              jobPercent:
                default: 100
                description: The share of matching jobs to profile, for a canary. Whole jobs are chosen, by a hash of their namespace, kind and name, so raising it only adds jobs. From 0 to 100, the default.
                format: int64
                type: integer
                x-kubernetes-validations:
                - message: 'must be from 0 to 100: 10 profiles about one job in ten'
                  rule: self >= 0 && self <= 100
              keepFinishedJobs:
                default: 24h
                description: How long a finished job keeps its findings, its place in the status and its dashboard. Defaults to 24h. At most 2160h, which is 90 days.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be from 0s to 2160h, with units of d, h, m or s, as in 1m30s
                  rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 0 && s <= 7776000))'
              loadBy:
                default: Variable
                description: How NCCL is led to the plugin, which is mounted in /usr/lib and /usr/lib64. Variable, the default, names it in NCCL_PROFILER_PLUGIN, which hides a value in the image's ENV. DefaultName sets no variable, and so yields to the image. Path gives the variable a path, for an image whose loader searches neither folder.
                enum:
                - Variable
                - DefaultName
                - Path
                type: string
              mode:
                default: Active
                description: Active, the default, profiles matching pods. DryRun changes no pod, and counts those that match. Off changes no pod either, and stops the recording in those that run, for the rest of their processes' lives.
                enum:
                - Active
                - DryRun
                - "Off"
                - false
                x-kubernetes-preserve-unknown-fields: true
              nvtx:
                default:
                  enabled: false
                description: 'Whether each operation in flight is an NVTX range, for a job that runs under Nsight Systems: true, or {enabled: true}. Defaults to false.'
                properties:
                  enabled:
                    description: Defaults to false.
                    type: boolean
                x-kubernetes-preserve-unknown-fields: true
              otlp:
                default: {}
                description: A collector that the agents push their metrics to. It applies to pods created from now on.
                properties:
                  caBundle:
                    description: For HTTPS, the authorities to trust, in PEM. The image has none of its own.
                    maxLength: 16384
                    type: string
                  endpoint:
                    description: An OTLP/HTTP collector, such as http://collector:4318. Each agent pushes its metrics there from inside its pod, every prometheus.interval. By default nothing is pushed.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must be an address such as http://collector:4318, with no user or password in it
                      rule: 'self.contains(''://'') ? self.matches(''^ *(?i:https?)://[^/@ ]+(/[^ ]*)? *$'') : !self.contains(''@'')'
                  headers:
                    additionalProperties:
                      type: string
                    description: Headers for each push, such as X-Scope-OrgID. Whoever can read this profile or the pods can read them.
                    maxProperties: 8
                    type: object
                type: object
              placement:
                default:
                  avoidDegradedNodes: false
                description: Where new pods are scheduled.
                properties:
                  avoidDegradedNodes:
                    default: false
                    description: Whether profiled pods prefer nodes without the label ncclscope.dev/degraded, which the operator sets if it was installed with placement.markNodes. A pod that fits nowhere else still goes there. Defaults to false.
                    type: boolean
                type: object
              podSelector:
                default: {}
                description: The labels that a pod must have. Defaults to every pod. A pod labelled ncclscope.dev/inject=false is not profiled, unless the cluster's policy forbids opting out.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How the label must relate to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    maxProperties: 32
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                default: 0
                description: Of several profiles that match a pod, the highest priority wins, then the first by name, whatever their modes. Defaults to 0.
                format: int32
                type: integer
              prometheus:
                default:
                  compatibility:
                  - Inspector
                  enabled: true
                  interval: 15s
                description: Each job's scrape configuration.
                properties:
                  compatibility:
                    default:
                    - Inspector
                    description: 'Other profilers whose metrics the agents export too, for their dashboards: Inspector, the default, and Mosaic, which takes many more series. An empty list is neither. It applies to pods created from now on.'
                    items:
                      description: Another profiler, whose metrics are exported too.
                      enum:
                      - Inspector
                      - Mosaic
                      type: string
                    maxItems: 2
                    type: array
                  enabled:
                    default: true
                    description: Whether Prometheus is told of the job's agents. Defaults to true. Findings do not depend on it.
                    type: boolean
                  interval:
                    default: 15s
                    description: How often the agents are scraped. From 1s to 2m; defaults to 15s.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be from 1s to 2m, with units of d, h, m or s, as in 1m30s
                      rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 1 && s <= 120))'
                  monitorLabels:
                    additionalProperties:
                      type: string
                    description: Labels for each job's PodMonitor, added to those set at installation. kube-prometheus-stack ignores a PodMonitor unless its "release" label names that stack's Helm release.
                    maxProperties: 16
                    type: object
                type: object
              restart:
                description: When to restart a job, by evicting its pods. By default, never. It needs the chart's restart.mode, and whoever writes a spec that has it needs the right to evict pods.
                nullable: true
                properties:
                  dryRun:
                    default: false
                    description: Whether only to say what would be done. Defaults to false.
                    type: boolean
                  hungFor:
                    description: Restart a job that has a Hang or a StalledLink, and has shown no sign of work for this long. From 10s to 24h.
                    maxLength: 24
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be from 10s to 24h, with units of d, h, m or s, as in 1m30s
                      rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 10 && s <= 86400))'
                  lostPercent:
                    description: Restart a job that has lost more than this share of its time, over a minute or more, to a fault at a fenced node. From 1 to 99.
                    maximum: 99.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxRestarts:
                    default: 3
                    description: How often one job may be restarted. From 1 to 100; defaults to 3.
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: 'say when to restart a job: set hungFor, lostPercent or both'
                  rule: has(self.hungFor) || has(self.lostPercent)
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the operator sees. Lists are capped, worst first; the totals are not.
            nullable: true
            properties:
              conditions:
                description: 'Ready: the policy is in force. Paused: pauses is not empty. Degraded: a running job has an open finding. Provisioned: no dashboard or scrape configuration was refused. RatesApplied: detection.links.expected is in force. Scraped: Prometheus has the running jobs'' metrics. ProfilerConflict: a job brings a profiler that cannot be loaded beside ours. Stalled: the spec needs an edit. Overruled: the cluster''s policy replaces some of the spec''s values. RestartsEnabled: spec.restart is obeyed.'
                items:
                  description: One aspect of the profile's state.
                  properties:
                    lastTransitionTime:
                      description: When status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, and what to do.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              degradedLinks:
                description: Up to 20 open findings that blame the network. A finding is open until it ends or its job does.
                items:
                  description: One fault, named at its cause.
                  properties:
                    at:
                      description: Where a SlowNode, Straggler, Hang or Crash is.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    bitsPerSecond:
                      description: The rate measured while it was slow.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    cause:
                      description: What the NICs' counters point to.
                      enum:
                      - Damage
                      - Congestion
                      nullable: true
                      type: string
                    delaySeconds:
                      description: How much longer a Straggler or a Slowdown makes each training step, or how long a FlappingLink stands still.
                      format: double
                      nullable: true
                      type: number
                    detectedAt:
                      description: When it was first shown.
                      format: date-time
                      type: string
                    endUnseen:
                      description: True if it was closed only because it could no longer be seen, as when recording was switched off.
                      type: boolean
                    episodes:
                      description: How many times it has come, if more than once.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    evidence:
                      description: Stacks, the states of threads, and what the hardware says.
                      items:
                        description: A stack, or some readings.
                        properties:
                          kind:
                            description: Stack, Threads, GPU, NIC, Host or Node.
                            type: string
                          lines:
                            description: A stack's frames, the innermost first, or a line for each group of threads.
                            items:
                              type: string
                            type: array
                          summary:
                            description: Whose it is, or what was read.
                            type: string
                        required:
                        - kind
                        - summary
                        type: object
                      type: array
                    expectedBitsPerSecond:
                      description: The rate it should have.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    from:
                      description: The sending end of a SlowLink, StalledLink or FlappingLink.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    id:
                      description: Stays the same for as long as the finding is listed.
                      type: string
                    job:
                      description: The job in which it was found.
                      properties:
                        attempt:
                          default: 0
                          description: How often it was restarted, where its pods tell it.
                          minimum: 0.0
                          type: integer
                        kind:
                          description: What launched it, such as PyTorchJob or Job.
                          type: string
                        name:
                          description: The job's name.
                          type: string
                        uid:
                          description: The job's UID, where its pods tell it.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    jobFinished:
                      description: Whether that job has ended. The finding is then not open, even if it has no until.
                      type: boolean
                    kind:
                      description: What is wrong.
                      enum:
                      - SlowLink
                      - SlowNode
                      - Straggler
                      - Hang
                      - StalledLink
                      - Crash
                      - Slowdown
                      - FlappingLink
                      type: string
                    lostSeconds:
                      description: How much longer the job has taken because of it. Empty if the job's usual speed is not known.
                      format: double
                      nullable: true
                      type: number
                    message:
                      description: What is wrong, and by how much.
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                    shared:
                      description: What several slow links have in common, such as a rail. `from` and `to` are then the worst of them.
                      nullable: true
                      type: string
                    since:
                      description: When it began.
                      format: date-time
                      type: string
                    suspectEnd:
                      description: The end of a link that the evidence points to.
                      enum:
                      - From
                      - To
                      - Neither
                      nullable: true
                      type: string
                    to:
                      description: The receiving end of a SlowLink, StalledLink or FlappingLink.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    until:
                      description: When it ended. Empty if it was not seen to end.
                      format: date-time
                      nullable: true
                      type: string
                    whereabouts:
                      description: 'Of a Hang, StalledLink or Crash: what the ranks were doing as it was found, the smallest group first. Only the first 5 such findings have it here, and the job''s record has it too.'
                      items:
                        type: string
                      type: array
                  required:
                  - detectedAt
                  - id
                  - job
                  - kind
                  - message
                  - since
                  type: object
                type: array
              findings:
                description: 'Up to 50 findings: the open ones, then those that their job''s end cut short, then the closed.'
                items:
                  description: One fault, named at its cause.
                  properties:
                    at:
                      description: Where a SlowNode, Straggler, Hang or Crash is.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    bitsPerSecond:
                      description: The rate measured while it was slow.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    cause:
                      description: What the NICs' counters point to.
                      enum:
                      - Damage
                      - Congestion
                      nullable: true
                      type: string
                    delaySeconds:
                      description: How much longer a Straggler or a Slowdown makes each training step, or how long a FlappingLink stands still.
                      format: double
                      nullable: true
                      type: number
                    detectedAt:
                      description: When it was first shown.
                      format: date-time
                      type: string
                    endUnseen:
                      description: True if it was closed only because it could no longer be seen, as when recording was switched off.
                      type: boolean
                    episodes:
                      description: How many times it has come, if more than once.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    evidence:
                      description: Stacks, the states of threads, and what the hardware says.
                      items:
                        description: A stack, or some readings.
                        properties:
                          kind:
                            description: Stack, Threads, GPU, NIC, Host or Node.
                            type: string
                          lines:
                            description: A stack's frames, the innermost first, or a line for each group of threads.
                            items:
                              type: string
                            type: array
                          summary:
                            description: Whose it is, or what was read.
                            type: string
                        required:
                        - kind
                        - summary
                        type: object
                      type: array
                    expectedBitsPerSecond:
                      description: The rate it should have.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    from:
                      description: The sending end of a SlowLink, StalledLink or FlappingLink.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    id:
                      description: Stays the same for as long as the finding is listed.
                      type: string
                    job:
                      description: The job in which it was found.
                      properties:
                        attempt:
                          default: 0
                          description: How often it was restarted, where its pods tell it.
                          minimum: 0.0
                          type: integer
                        kind:
                          description: What launched it, such as PyTorchJob or Job.
                          type: string
                        name:
                          description: The job's name.
                          type: string
                        uid:
                          description: The job's UID, where its pods tell it.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    jobFinished:
                      description: Whether that job has ended. The finding is then not open, even if it has no until.
                      type: boolean
                    kind:
                      description: What is wrong.
                      enum:
                      - SlowLink
                      - SlowNode
                      - Straggler
                      - Hang
                      - StalledLink
                      - Crash
                      - Slowdown
                      - FlappingLink
                      type: string
                    lostSeconds:
                      description: How much longer the job has taken because of it. Empty if the job's usual speed is not known.
                      format: double
                      nullable: true
                      type: number
                    message:
                      description: What is wrong, and by how much.
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                    shared:
                      description: What several slow links have in common, such as a rail. `from` and `to` are then the worst of them.
                      nullable: true
                      type: string
                    since:
                      description: When it began.
                      format: date-time
                      type: string
                    suspectEnd:
                      description: The end of a link that the evidence points to.
                      enum:
                      - From
                      - To
                      - Neither
                      nullable: true
                      type: string
                    to:
                      description: The receiving end of a SlowLink, StalledLink or FlappingLink.
                      nullable: true
                      properties:
                        gpu:
                          description: The GPU's PCI bus id.
                          nullable: true
                          type: string
                        gpuUUID:
                          description: The GPU's UUID.
                          nullable: true
                          type: string
                        nics:
                          description: The RDMA devices that NCCL gives the GPU.
                          items:
                            type: string
                          type: array
                        node:
                          description: The node's name.
                          type: string
                        pod:
                          description: The pod's name.
                          nullable: true
                          type: string
                        rank:
                          description: The rank's number in the job.
                          minimum: 0.0
                          nullable: true
                          type: integer
                      required:
                      - node
                      type: object
                    until:
                      description: When it ended. Empty if it was not seen to end.
                      format: date-time
                      nullable: true
                      type: string
                    whereabouts:
                      description: 'Of a Hang, StalledLink or Crash: what the ranks were doing as it was found, the smallest group first. Only the first 5 such findings have it here, and the job''s record has it too.'
                      items:
                        type: string
                      type: array
                  required:
                  - detectedAt
                  - id
                  - job
                  - kind
                  - message
                  - since
                  type: object
                type: array
              health:
                description: The worst of its running jobs'.
                enum:
                - Faulty
                - Unknown
                - Healthy
                - null
                nullable: true
                type: string
              jobs:
                description: 'Up to 50 jobs: those that run, then those that finished within keepFinishedJobs.'
                items:
                  description: A job that has injected pods, or keeps Inspector or Mosaic.
                  properties:
                    attempt:
                      default: 0
                      description: How often it was restarted, where its pods tell it.
                      minimum: 0.0
                      type: integer
                    dashboardUID:
                      description: The UID of its Grafana dashboard, which is at /d/UID.
                      nullable: true
                      type: string
                    finishedAt:
                      description: When its last pod ended.
                      format: date-time
                      nullable: true
                      type: string
                    goodput:
                      description: Its GPU-hours, with those of its earlier attempts, by what they went to. They can be 5 minutes old.
                      nullable: true
                      properties:
                        hung:
                          default: 0.0
                          description: Lost to a Hang, a StalledLink or a Crash.
                          format: double
                          type: number
                        paused:
                          default: 0.0
                          description: In later gaps with no finding, such as for checkpoints, or for a server's next request.
                          format: double
                          type: number
                        slowed:
                          default: 0.0
                          description: Lost to the other findings.
                          format: double
                          type: number
                        starting:
                          default: 0.0
                          description: Before operations came at their usual pace.
                          format: double
                          type: number
                        training:
                          default: 0.0
                          description: All that is not among the others.
                          format: double
                          type: number
                      type: object
                    health:
                      description: 'Faulty: it has an open finding, or has finished and had one. Unknown: some kind of fault could not have been seen.'
                      enum:
                      - Faulty
                      - Unknown
                      - Healthy
                      - null
                      nullable: true
                      type: string
                    healthMessage:
                      description: 'If that is Unknown: why, and what to do.'
                      nullable: true
                      type: string
                    kind:
                      description: What launched it, such as PyTorchJob or Job.
                      type: string
                    links:
                      default: 0
                      description: Links between nodes that were seen to carry its traffic, counting each direction.
                      minimum: 0.0
                      type: integer
                    name:
                      description: The job's name.
                      type: string
                    nodes:
                      description: Nodes that those ranks are on.
                      minimum: 0.0
                      type: integer
                    notes:
                      description: Up to 4 pieces of advice that blame no place, such as sockets in use beside an idle RDMA device.
                      items:
                        type: string
                      type: array
                    phase:
                      description: Pending until a pod runs; Finished once all have ended, are gone or no longer match.
                      enum:
                      - Running
                      - Pending
                      - Finished
                      type: string
                    ranks:
                      description: Ranks seen.
                      minimum: 0.0
                      type: integer
                    record:
                      description: The ConfigMap whose record.json has all its findings, and the rates that its links have reached.
                      nullable: true
                      type: string
                    scrape:
                      description: 'While it runs, and if the operator reads Prometheus: whether its metrics are there. Up, Pending, Partial, Down, Missing, Duplicated, Unknown or Off.'
                      nullable: true
                      type: string
                    scrapeMessage:
                      description: If they are not, the likely cause and what to do.
                      nullable: true
                      type: string
                    uid:
                      description: The job's UID, where its pods tell it.
                      nullable: true
                      type: string
                    unmeasuredLinks:
                      default: 0
                      description: Of those, the links whose rate cannot be told. They are not known to be healthy.
                      minimum: 0.0
                      type: integer
                  required:
                  - kind
                  - name
                  - nodes
                  - phase
                  - ranks
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              overlaps:
                description: Up to 10 other profiles that match some of the same pods, and which of the two has those pods.
                items:
                  description: Pods that match this profile and another.
                  properties:
                    count:
                      description: How many pods.
                      minimum: 0.0
                      type: integer
                    example:
                      description: The name of one of them.
                      type: string
                    message:
                      description: Why it won.
                      type: string
                    profile:
                      description: The other profile.
                      type: string
                    winner:
                      description: The one of the two that has these pods.
                      type: string
                  required:
                  - count
                  - example
                  - message
                  - profile
                  - winner
                  type: object
                type: array
              pauses:
                description: Up to 10 ways in which our containers have kept a pod from starting. Pods that could meet the same fate are not injected while it is listed.
                items:
                  description: One way in which our containers have kept a pod from starting.
                  properties:
                    message:
                      description: What happened, and what to do.
                      type: string
                    pod:
                      description: The pod that was kept from starting. The pause ends if it starts after all.
                      type: string
                    podUID:
                      description: That pod's UID.
                      type: string
                    reason:
                      description: ImagePullFailed and InstallFailed stop all injection in the namespace. AgentDoesNotFit stops it for pods that ask for the same resources.
                      enum:
                      - ImagePullFailed
                      - InstallFailed
                      - AgentDoesNotFit
                      type: string
                    requests:
                      description: For AgentDoesNotFit, what the main container of such pods requests.
                      nullable: true
                      type: string
                    settings:
                      description: A digest of the settings that caused it, and of the profile's ncclscope.dev/retry annotation. The pause ends when they change.
                      type: string
                    since:
                      description: When it was noticed.
                      format: date-time
                      type: string
                  required:
                  - message
                  - pod
                  - podUID
                  - reason
                  - settings
                  - since
                  type: object
                type: array
              pods:
                description: The unfinished pods that belong to this profile.
                nullable: true
                properties:
                  gaps:
                    description: Why matched pods are not reporting, or not all that they could.
                    items:
                      description: Pods that are not reporting, for one reason.
                      properties:
                        count:
                          description: How many pods.
                          minimum: 0.0
                          type: integer
                        example:
                          description: The name of one of them.
                          type: string
                        message:
                          description: The reason, and what to do.
                          type: string
                        reason:
                          description: The reason, in one word.
                          type: string
                      required:
                      - count
                      - example
                      - message
                      - reason
                      type: object
                    type: array
                  injected:
                    description: Of those, the pods that have the plugin and the agent.
                    minimum: 0.0
                    type: integer
                  matched:
                    description: Pods that match this profile, and none that takes precedence.
                    minimum: 0.0
                    type: integer
                  reporting:
                    description: Of those, the pods in which NCCL has loaded the plugin.
                    minimum: 0.0
                    type: integer
                required:
                - injected
                - matched
                - reporting
                type: object
              restarts:
                description: Up to 100 jobs that spec.restart has applied to. Each stays for a day, and for as long as it has pods.
                items:
                  description: The latest decision about restarting one job.
                  properties:
                    count:
                      description: How often the job has been restarted.
                      minimum: 0.0
                      type: integer
                    decidedAt:
                      description: When that was decided.
                      format: date-time
                      type: string
                    finding:
                      description: The id of the finding that called for it.
                      type: string
                    job:
                      description: The job, and the attempt that was at fault.
                      properties:
                        attempt:
                          default: 0
                          description: How often it was restarted, where its pods tell it.
                          minimum: 0.0
                          type: integer
                        kind:
                          description: What launched it, such as PyTorchJob or Job.
                          type: string
                        name:
                          description: The job's name.
                          type: string
                        uid:
                          description: The job's UID, where its pods tell it.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    message:
                      description: Why, and what to do.
                      type: string
                    phase:
                      description: 'Evicting, and then Evicted: the rest is up to the job''s controller. DryRun: it would have been evicted. Refused: the message says what it lacks. Cancelled: no pod was evicted after all.'
                      enum:
                      - Evicting
                      - Evicted
                      - DryRun
                      - Refused
                      - Cancelled
                      type: string
                    podUIDs:
                      description: 'While Evicting: the pods to evict. No other is, whichever replica of the operator finishes the work.'
                      items:
                        type: string
                      type: array
                  required:
                  - count
                  - decidedAt
                  - finding
                  - job
                  - message
                  - phase
                  type: object
                type: array
              totals:
                description: How long the lists would be without their caps.
                nullable: true
                properties:
                  degradedLinks:
                    description: Open findings that blame the network.
                    minimum: 0.0
                    type: integer
                  jobs:
                    description: Jobs that run or lately finished.
                    minimum: 0.0
                    type: integer
                  openFindings:
                    description: Findings that have not ended, in jobs that have not finished.
                    minimum: 0.0
                    type: integer
                required:
                - degradedLinks
                - jobs
                - openFindings
                type: object
              uncheckedSpec:
                description: Set if the profile is older than the admission policy that checks who writes spec.restart.
                nullable: true
                properties:
                  bindingUID:
                    description: The UID of the policy's binding.
                    type: string
                  generation:
                    description: The last generation that the policy may not have seen. Its spec.restart is not obeyed.
                    format: int64
                    type: integer
                required:
                - bindingUID
                - generation
                type: object
              worstFinding:
                description: The worst open finding in a few words, for people to read.
                nullable: true
                type: string
              worstLink:
                description: The first of degradedLinks in a few words, for people to read.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        title: NcclProfile
        type: object
    served: true
    storage: true
    subresources:
      status: {}
