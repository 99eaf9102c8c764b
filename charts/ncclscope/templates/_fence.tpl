{{/* Given a mode, as the operator's flags spell it. Without quotes, YAML reads On as true and Off as false. */}}
{{- define "ncclscope.fenceFlagMode" -}}
{{- get (dict "On" "Active" "true" "Active" "DryRun" "DryRun") (toString .) | default "Off" }}
{{- end }}

{{- define "ncclscope.confirmMode" -}}
{{- include "ncclscope.fenceFlagMode" (.Values.confirm).mode }}
{{- end }}

{{- define "ncclscope.fenceMode" -}}
{{- include "ncclscope.fenceFlagMode" (.Values.fence).mode }}
{{- end }}

{{/* Not empty if the operator may set its condition on Nodes. */}}
{{- define "ncclscope.fences" -}}
{{- if eq (include "ncclscope.fenceMode" .) "Active" }}yes{{ end }}
{{- end }}

{{/* Not empty if it may taint them too. */}}
{{- define "ncclscope.taints" -}}
{{- if and (include "ncclscope.fences" .) .Values.fence.taint }}yes{{ end }}
{{- end }}

{{- define "ncclscope.confirmNamespace" -}}
{{- (.Values.confirm).namespace | default (print (include "ncclscope.name" . | trunc 56) "-probes") }}
{{- end }}

{{- define "ncclscope.fenceFlags" -}}
{{- $confirm := include "ncclscope.confirmMode" . }}
{{- $fence := include "ncclscope.fenceMode" . }}
{{- $namespace := include "ncclscope.confirmNamespace" . }}
{{- if or (and (eq $fence "Active") (ne $confirm "Active")) (and (eq $fence "DryRun") (eq $confirm "Off")) }}
{{- fail "only a node that has failed a probe is fenced: set confirm.mode=On" }}
{{- else if eq $confirm "Off" }}
{{- else if not (and (include "ncclscope.runsProbes" .) .Values.nodes.readLabels) }}
{{- fail "confirm.mode needs probes.enabled=true, nodes.readLabels=true and Kubernetes 1.30" }}
{{- else if has $namespace (concat (include "ncclscope.excludedNamespaces" . | fromJsonArray) (toStrings .Values.ignoreNamespaces)) }}
{{- fail (printf "this release runs no probe in the namespace %s: choose another confirm.namespace" $namespace) }}
{{- else if and .Values.watchNamespaces (not (has $namespace (toStrings .Values.watchNamespaces))) }}
{{- fail (printf "suspects are probed in the namespace %s: add it to watchNamespaces" $namespace) }}
{{- else }}
{{- /* The operator names each node, and has seen to it that a partner has no taint that the suspect lacks. */}}
{{- $pod := dict "priorityClassName" (print (include "ncclscope.name" .) "-probes") "tolerations" (list (dict "operator" "Exists")) }}
{{- $probe := mustMergeOverwrite (dict "timeout" "15m" "podTemplate" (dict "spec" $pod)) (deepCopy (.Values.confirm.probe | default dict)) -}}
- --confirm={{ $confirm }}
- --confirm-namespace={{ $namespace }}
- {{ print "--confirm-probe=" (toJson $probe | replace "$" "$$") | quote }}
{{- with .Values.confirm.nodeSelector }}
- {{ print "--confirm-nodes=" (toJson .) | quote }}
{{- end }}
{{- with .Values.confirm.interval }}
- {{ print "--confirm-interval=" . | quote }}
{{- end }}
{{- if (.Values.placement).evidenceNamespaces }}
- --evidence-namespace={{ $namespace }}
{{- end }}
- --fence={{ $fence }}
{{- if include "ncclscope.taints" . }}
- --fence-taint
{{- end }}
{{- if hasKey (.Values.fence | default dict) "maxUnhealthyPercent" }}
- --max-unhealthy-percent={{ .Values.fence.maxUnhealthyPercent }}
{{- end }}
{{- end }}
{{- end }}
