# Generated from operator/src/fault. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: ncclfaults.ncclscope.dev
spec:
  group: ncclscope.dev
  names:
    kind: NcclFault
    plural: ncclfaults
    singular: ncclfault
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.nic
      name: NIC
      type: string
    - jsonPath: .spec.peerNode
      name: Peer
      type: string
    - jsonPath: .status.kind
      name: Kind
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.nodeState
      name: Node State
      type: string
    - jsonPath: .status.jobCount
      name: Jobs
      type: integer
    - jsonPath: .status.lostGPUHours
      name: GPU-Hours Lost
      type: number
    - jsonPath: .status.lastSeenAt
      name: Last Seen
      type: date
    - jsonPath: .spec.shared
      name: Shared
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A node, NIC, link or switch that was found at fault, with the jobs that it hit. The operator writes it.
        properties:
          spec:
            description: Which hardware it is.
            properties:
              nic:
                description: Its RDMA devices, or the GPU whose NIC it is. Empty for the node as a whole, as over sockets.
                nullable: true
                type: string
              node:
                description: The node, unless the fault is in what many share.
                nullable: true
                type: string
              peerNIC:
                description: The NIC at that end.
                nullable: true
                type: string
              peerNode:
                description: The node at a link's other end, where the evidence does not point to one end.
                nullable: true
                type: string
              shared:
                description: What several faulty links have in common, such as a switch or a rail.
                nullable: true
                type: string
              transport:
                description: RDMA or TCP. Empty for a node that is only known to be fenced.
                nullable: true
                type: string
            type: object
          status:
            description: What was found, and what it has cost.
            nullable: true
            properties:
              cause:
                description: What the NICs' counters point to.
                enum:
                - Damage
                - Congestion
                nullable: true
                type: string
              evidence:
                description: The NICs' counters and the Nodes' conditions.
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
              foundBy:
                description: The probe or job that the latest finding is from. Empty if it rests on all running jobs.
                nullable: true
                type: string
              jobCount:
                description: How many of `jobs` are different jobs.
                minimum: 0.0
                type: integer
              jobs:
                description: Each time that it has hit a job, the costliest first. At most 200.
                items:
                  description: One time that a fault has hit a job.
                  properties:
                    attempt:
                      default: 0
                      description: How often it was restarted, where its pods tell it.
                      minimum: 0.0
                      type: integer
                    finding:
                      description: The id of the job's own finding.
                      type: string
                    gpus:
                      description: The job's ranks.
                      minimum: 0.0
                      type: integer
                    kind:
                      description: What launched it, such as PyTorchJob or Job.
                      type: string
                    lastSeenAt:
                      description: When it was last seen to suffer.
                      format: date-time
                      type: string
                    lostGPUSeconds:
                      description: How much longer the job has taken, times its GPUs. Empty if its usual speed is not known.
                      minimum: 0.0
                      nullable: true
                      type: integer
                    name:
                      description: The job's name.
                      type: string
                    namespace:
                      description: The job's namespace.
                      type: string
                    since:
                      description: When it was first seen to suffer.
                      format: date-time
                      type: string
                    uid:
                      description: The job's UID, where its pods tell it.
                      nullable: true
                      type: string
                  required:
                  - finding
                  - gpus
                  - kind
                  - lastSeenAt
                  - name
                  - namespace
                  - since
                  type: object
                type: array
              kind:
                description: The kinds of fault.
                enum:
                - SlowLink
                - SlowNode
                - Straggler
                - Hang
                - StalledLink
                - Crash
                - Slowdown
                - FlappingLink
                nullable: true
                type: string
              lastSeenAt:
                description: When it was last seen at work. The object is deleted once that is longer ago than the chart's placement.forgetAfter.
                format: date-time
                nullable: true
                type: string
              lostGPUHours:
                description: What `jobs` have lost together. Empty if no job's usual speed is known.
                format: double
                nullable: true
                type: number
              message:
                description: What is wrong, and by how much.
                type: string
              nodeState:
                description: Fenced, Marked with the label ncclscope.dev/degraded, or InService. Of a link's two nodes, the first of these that applies to either. Empty if the operator may not read Nodes.
                enum:
                - Fenced
                - Marked
                - InService
                - null
                nullable: true
                type: string
              remedy:
                description: What to do about it.
                type: string
              since:
                description: When it was first at work.
                format: date-time
                nullable: true
                type: string
              state:
                description: 'Active: a running job suffers from it. Suspect: none does, but nothing has shown it to be well, or its node is fenced. Ended: it is no longer seen or held against a node. For a switch, its jobs may only have ended.'
                enum:
                - Active
                - Suspect
                - Ended
                type: string
            required:
            - jobCount
            - message
            - state
            type: object
        required:
        - spec
        title: NcclFault
        type: object
    served: true
    storage: true
