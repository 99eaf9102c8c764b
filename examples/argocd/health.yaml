# Argo CD does not read kstatus conditions by itself. Merge this into its settings:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file examples/argocd/health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.ncclscope.dev_NcclProfile: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end

    if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
      return {status = "Progressing", message = "waiting for the operator to see this spec"}
    elseif holds("Stalled") then
      return {status = "Degraded", message = conditions.Stalled.message}
    elseif not holds("Ready") then
      return {status = "Progressing", message = conditions.Ready.message}
    elseif holds("Degraded") then
      -- A slow link is no reason to hold up a sync.
      return {status = "Healthy", message = conditions.Degraded.message}
    end
    return {status = "Healthy", message = conditions.Ready.message}
