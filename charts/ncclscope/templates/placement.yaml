{{- /* RBAC cannot narrow a patch to one label, taint or condition. Each variable has the new value and the old. */ -}}
{{- define "ncclscope.marksOnly" -}}
{{- $marks := (.Values.placement).markNodes | default false -}}
{{- $taints := include "ncclscope.taints" . | empty | not -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE], scope: Cluster}
{{ include "ncclscope.onlyForTheOperator" . }}
variables:
  - {name: metadata, expression: "[object, oldObject].map(node, dyn(node.metadata))"}
  - {name: spec, expression: "[object, oldObject].map(node, dyn(node.spec))"}
  - {name: status, expression: "[object, oldObject].map(node, dyn(node.status))"}
  - {name: labels, expression: "variables.metadata.map(it, has(it.labels) ? it.labels : {})"}
  - {name: annotations, expression: "variables.metadata.map(it, has(it.annotations) ? it.annotations : {})"}
  - name: othersTaints
    expression: >-
      variables.spec.map(it, (has(it.taints) ? it.taints : []).filter(taint,
      !({{ $taints }} && taint.key == 'ncclscope.dev/fenced' && taint.effect == 'NoSchedule')))
  - name: othersConditions
    expression: >-
      variables.status.map(it, (has(it.conditions) ? it.conditions : []).filter(one, one.type != 'NcclHardwareFault'))
validations:
  - expression: >-
      [variables.labels, variables.annotations].all(both, both.all(one, one.all(key,
      {{ $marks }} && key.startsWith('ncclscope.dev/degraded') || key in both[0] && key in both[1] && both[0][key] == both[1][key])))
    reason: Forbidden
    message: ncclscope changes nothing of a Node but its own mark
  - expression: >-
      [variables.othersTaints, variables.othersConditions].all(both, both[0] == both[1]) &&
      [variables.metadata, variables.spec, variables.status].all(both, both.all(one, one.all(key,
      key in ['labels', 'annotations', 'managedFields', 'resourceVersion', 'taints', 'conditions'] ||
      key in both[0] && key in both[1] && both[0][key] == both[1][key])))
    reason: Forbidden
    message: ncclscope changes nothing of a Node but its own mark
{{- end }}

{{- $name := print (include "ncclscope.name" .) "-placement" -}}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "ncclscope.name" .) "namespace" .Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # The memory of hardware findings. It is created by a patch, which is why the name can narrow `create`.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- $changesNodes := or (.Values.placement).markNodes (include "ncclscope.fences" .) }}
{{- if $changesNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  {{- if or (.Values.placement).markNodes (include "ncclscope.taints" .) }}
  # For the label ncclscope.dev/degraded, or the taint ncclscope.dev/fenced. The policy below allows no other change.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if include "ncclscope.fences" . }}
  # For the condition NcclHardwareFault, likewise.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- if or $changesNodes (ne (include "ncclscope.confirmMode" .) "Off") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: default
  name: {{ $name }}-events
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # Kubernetes keeps Nodes' Events in this namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: default
  name: {{ $name }}-events
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-events}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- if and $changesNodes (include "ncclscope.hasPolicies" .) }}
---
{{ include "ncclscope.policy" (dict "chart" . "suffix" "marks" "spec" (include "ncclscope.marksOnly" .)) }}
{{- end }}
