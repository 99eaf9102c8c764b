# Has Medik8s reboot a node that stays fenced for ten minutes. Once it is back, ncclscope probes it again.
# Two checks must not select one node: if you have one for these nodes, add the last condition to that.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: gpu-nodes
spec:
  selector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  minHealthy: 90%
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    # Use the template that your installation has.
    namespace: openshift-workload-availability
    name: self-node-remediation-automatic-strategy-template
  unhealthyConditions:
    # A list replaces the defaults, which are these two.
    - {type: Ready, status: "False", duration: 300s}
    - {type: Ready, status: Unknown, duration: 300s}
    - {type: NcclHardwareFault, status: "True", duration: 10m}
