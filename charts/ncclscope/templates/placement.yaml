{{- /* RBAC cannot narrow a patch to one label. */ -}}
{{- define "ncclscope.marksOnly" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE], scope: Cluster}
{{ include "ncclscope.onlyForTheOperator" . }}
variables:
  - {name: labels, expression: "[object, oldObject].map(node, has(node.metadata.labels) ? node.metadata.labels : {})"}
  - name: annotations
    expression: "[object, oldObject].map(node, has(node.metadata.annotations) ? node.metadata.annotations : {})"
validations:
  - expression: >-
      object.spec == oldObject.spec && [variables.labels, variables.annotations].all(both, both.all(one, one.all(key,
      key.startsWith('ncclscope.dev/degraded') || key in both[0] && key in both[1] && both[0][key] == both[1][key])))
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
{{- if (.Values.placement).markNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # To set and remove the label ncclscope.dev/degraded. The policy below allows no other change.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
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
{{- if include "ncclscope.hasPolicies" . }}
---
{{ include "ncclscope.policy" (dict "chart" . "suffix" "marks" "spec" (include "ncclscope.marksOnly" .)) }}
{{- end }}
{{- end }}
