# Values for NVSentinel's chart, which have it cordon a fenced node until ncclscope releases it.
# Helm replaces a list whole, so add these entries to the policies and rule sets that you already have.
global:
  kubernetesObjectMonitor: {enabled: true}
  faultQuarantine: {enabled: true}

kubernetes-object-monitor:
  policies:
    # NVSentinel names a condition of its own after the policy, so this must not be NcclHardwareFault.
    - name: NcclscopeFence
      enabled: true
      resource: {group: "", version: v1, kind: Node}
      predicate:
        expression: resource.status.conditions.exists(c, c.type == 'NcclHardwareFault' && c.status == 'True')
      healthEvent:
        componentClass: NIC
        isFatal: true
        message: A probe has found the node's links at fault. The condition NcclHardwareFault has the rates.
        # A reboot seldom mends a cable.
        recommendedAction: CONTACT_SUPPORT
        errorCode: [NCCL_HARDWARE_FAULT]

fault-quarantine:
  ruleSets:
    - name: Fenced by ncclscope
      enabled: true
      version: "1"
      match:
        all:
          - kind: HealthEvent
            expression: event.agent == 'kubernetes-object-monitor' && event.checkName == 'NcclscopeFence' && event.isFatal == true
      cordon: {shouldCordon: true}
