# Has Cluster API replace a machine whose node stays fenced for ten minutes. Apply it in the management cluster, in the
# Cluster's namespace, with your own names for `training` and `gpu-workers`.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: nccl-hardware-fault
spec:
  clusterName: training
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: gpu-workers}
  checks:
    # Otherwise this check would also replace a machine that takes ten minutes to join.
    nodeStartupTimeoutSeconds: 0
    unhealthyNodeConditions:
      - {type: NcclHardwareFault, status: "True", timeoutSeconds: 600}
  remediation:
    triggerIf: {unhealthyLessThanOrEqualTo: 10%}
