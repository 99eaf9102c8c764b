# Generated from operator/src/probe. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: ncclprobes.ncclscope.dev
spec:
  group: ncclscope.dev
  names:
    kind: NcclProbe
    plural: ncclprobes
    singular: ncclprobe
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Passed")].reason
      name: Reason
      type: string
    - jsonPath: .status.totals.targets
      name: Targets
      type: integer
    - jsonPath: .status.totals.tested
      name: Tested
      type: integer
    - jsonPath: .status.worstLink
      name: Worst Link
      type: string
    - jsonPath: .status.finishedAt
      name: Last Run
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Measures the links between nodes, with a pod on each, and names the degraded ones in its status.
        properties:
          spec:
            default: {}
            description: Which nodes to test, and how. An edit starts a run, unless there is a schedule. So does a new value of the annotation ncclscope.dev/retry.
            properties:
              expectedRatePerGPU:
                description: The nominal rate of each GPU's link, or over TCP of each node's, such as 400G. Without it links are compared only with each other, which takes three nodes and misses a fabric that is slow everywhere.
                maxLength: 24
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: 'must be above zero, in a unit that tells bits from bytes: write 400G, 400Gbps or 400 Gbit/s for bits, or 50GB/s for bytes'
                  rule: self.matches('^ *[0-9]{1,6}([.][0-9]{1,3})? *(K|Kb|Kbps|Kb/s|Kbit|Kbit/s|Kbits/s|M|Mb|Mbps|Mb/s|Mbit|Mbit/s|Mbits/s|G|Gb|Gbps|Gb/s|Gbit|Gbit/s|Gbits/s|T|Tb|Tbps|Tb/s|Tbit|Tbit/s|Tbits/s|k|kbps|kbit|kbit/s|kbits/s|g|gbps|gbit|gbit/s|gbits/s|mbps|mbit|mbit/s|mbits/s|tbps|tbit|tbit/s|tbits/s|KB/s|MB/s|GB/s|TB/s|MiB/s|GiB/s) *$') && self.matches('[1-9]')
              includeBusyNodes:
                default: false
                description: Whether to test nodes on which a profiled job is running, which slows both. Defaults to false.
                type: boolean
              interface:
                description: The pods' network interface to measure, such as net1. Defaults to the one that has the pod's address.
                nullable: true
                pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$
                type: string
              partners:
                description: Nodes known to be good, to test the targets against. The scheduler picks 3 to 8 of those selected, which needs no right to Nodes. By default the targets are tested against each other.
                nullable: true
                properties:
                  nodeNames:
                    description: Nodes by name.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 2048
                    type: array
                  nodeSelector:
                    default: {}
                    description: More nodes, by their labels. If it is empty it selects every node, or none where there are nodeNames.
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
                type: object
              podTemplate:
                description: The metadata and spec of the probe's pods, such as an image, tolerations, GPUs, RDMA resources and network annotations. Its first container is the probe's, whose command is replaced.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schedule:
                description: When to run, as in a crontab and in UTC, such as "0 3 * * *" or "@daily". Defaults to once, now.
                maxLength: 128
                nullable: true
                type: string
              slowBelowPercent:
                default: 80
                description: A link is slow below this share of the rate that it should have. From 1 to 99; defaults to 80.
                maximum: 99.0
                minimum: 1.0
                type: integer
              targets:
                default:
                  nodeSelector: {}
                description: The nodes to test. One that is named is tested even if it is cordoned or tainted. Selecting them needs the chart's nodes.readLabels. Defaults to every node.
                properties:
                  nodeNames:
                    description: Nodes by name.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 2048
                    type: array
                  nodeSelector:
                    default: {}
                    description: More nodes, by their labels. If it is empty it selects every node, or none where there are nodeNames.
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
                type: object
              timeout:
                default: 1h
                description: How long a run may take before it ends as Inconclusive. From 10s to 12h; defaults to 1h.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be from 10s to 12h, with units of d, h, m or s, as in 1m30s
                  rule: '[self.replace('' '', '''')].all(t, t != '''' && t.matches(''^([0-9]{1,3}d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,6}([.][0-9])?m(in)?)?([0-9]{1,7}s(ec)?)?$'') && [(t.contains(''d'') ? int(t.split(''d'')[0]) * 86400 : 0) + duration(''0s'' + t.substring(t.indexOf(''d'') + 1).replace(''in'', '''').replace(''ec'', '''')).getSeconds()].all(s, s >= 10 && s <= 43200))'
              transport:
                default: TCP
                description: TCP, the default, measures the pods' network. NCCL measures the path of each GPU that a pod gets, with the NCCL of podTemplate's image.
                enum:
                - TCP
                - NCCL
                type: string
            type: object
          status:
            default:
              observedGeneration: -1
            description: The verdict of the last run. Lists are capped, worst first; the totals are not.
            nullable: true
            properties:
              conditions:
                description: 'Complete: the run is over, whatever its verdict. Passed: that verdict, and why. Stalled: it cannot run until the spec or the installation is changed.'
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
                description: The first 20 of those, under the name that a profile has for the findings that blame the network.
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
                  required:
                  - detectedAt
                  - id
                  - kind
                  - message
                  - since
                  type: object
                type: array
              findings:
                description: Up to 50 findings.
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
                  required:
                  - detectedAt
                  - id
                  - kind
                  - message
                  - since
                  type: object
                type: array
              finishedAt:
                description: When the run ended that the lists here are from.
                format: date-time
                nullable: true
                type: string
              links:
                description: The 64 slowest links that were measured, each direction by itself.
                items:
                  description: One direction between two nodes, or two GPUs.
                  properties:
                    bitsPerSecond:
                      description: The best rate of a stream.
                      minimum: 0.0
                      type: integer
                    from:
                      description: The sender.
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
                    latencySeconds:
                      description: Half the round trip of a small message.
                      format: double
                      nullable: true
                      type: number
                    to:
                      description: The receiver.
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
                  required:
                  - bitsPerSecond
                  - from
                  - to
                  type: object
                type: array
              network:
                description: 'What carried the last run''s traffic: RDMA, or TCP, which includes NCCL''s sockets.'
                enum:
                - TCP
                - RDMA
                - null
                nullable: true
                type: string
              nextRunAt:
                description: When the schedule has it run next.
                format: date-time
                nullable: true
                type: string
              notes:
                description: Up to 8 remarks that blame no place, such as why a partner was missing.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation of the spec that the operator has seen.
                format: int64
                type: integer
              observedRetry:
                description: A digest of the last value of ncclscope.dev/retry that started a run.
                nullable: true
                type: string
              phase:
                description: Scheduled until the first run, then Running. Passed if every target was tested and is well, Failed if a finding blames one, and otherwise Inconclusive.
                enum:
                - Scheduled
                - Running
                - Passed
                - Failed
                - Inconclusive
                - null
                nullable: true
                type: string
              startedAt:
                description: When the latest run began.
                format: date-time
                nullable: true
                type: string
              totals:
                description: How long the lists would be without their caps.
                nullable: true
                properties:
                  degradedLinks:
                    default: 0
                    description: Findings, all of which blame the network.
                    minimum: 0.0
                    type: integer
                  links:
                    default: 0
                    description: Links that were measured, counting each direction.
                    minimum: 0.0
                    type: integer
                  partners:
                    default: 0
                    description: Other nodes that they were tested against.
                    minimum: 0.0
                    type: integer
                  targets:
                    default: 0
                    description: Nodes that were to be tested.
                    minimum: 0.0
                    type: integer
                  tested:
                    default: 0
                    description: Of those, the nodes that were, through every GPU in NCCL mode.
                    minimum: 0.0
                    type: integer
                type: object
              untested:
                description: Up to 20 targets that were not tested. They are not known to be healthy.
                items:
                  description: A target that was not tested.
                  properties:
                    message:
                      description: Why, and what to do.
                      type: string
                    node:
                      description: Its name.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  type: object
                type: array
              worstLink:
                description: The first of degradedLinks in a few words, for people to read.
                nullable: true
                type: string
            required:
            - observedGeneration
            type: object
        title: NcclProbe
        type: object
    served: true
    storage: true
    subresources:
      status: {}
