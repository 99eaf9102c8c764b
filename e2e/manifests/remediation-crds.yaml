# As much of Medik8s's and Cluster API's resources as examples/fencing uses. Any other field is refused.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodehealthchecks.remediation.medik8s.io}
spec:
  group: remediation.medik8s.io
  names: {kind: NodeHealthCheck, plural: nodehealthchecks}
  scope: Cluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                selector: {type: object, properties: {matchLabels: {type: object, additionalProperties: {type: string}}}}
                minHealthy: {x-kubernetes-int-or-string: true}
                remediationTemplate:
                  type: object
                  properties: {apiVersion: {type: string}, kind: {type: string}, namespace: {type: string}, name: {type: string}}
                unhealthyConditions:
                  type: array
                  items:
                    type: object
                    required: [type, status, duration]
                    properties: {type: {type: string}, status: {type: string}, duration: {type: string, pattern: "^[0-9]+[smh]$"}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machinehealthchecks.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  names: {kind: MachineHealthCheck, plural: machinehealthchecks}
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [clusterName, selector]
              properties:
                clusterName: {type: string}
                selector: {type: object, properties: {matchLabels: {type: object, additionalProperties: {type: string}}}}
                checks:
                  type: object
                  properties:
                    nodeStartupTimeoutSeconds: {type: integer}
                    unhealthyNodeConditions:
                      type: array
                      items:
                        type: object
                        required: [type, status, timeoutSeconds]
                        properties: {type: {type: string}, status: {type: string}, timeoutSeconds: {type: integer}}
                remediation:
                  type: object
                  properties:
                    triggerIf: {type: object, properties: {unhealthyLessThanOrEqualTo: {x-kubernetes-int-or-string: true}}}
