{{- $mode := include "ncclscope.confirmMode" . }}
{{- $namespace := include "ncclscope.confirmNamespace" . }}
{{- $name := print (include "ncclscope.name" .) "-probes" }}
{{- if and (ne $mode "Off") (not .Values.confirm.namespace) }}
# A probe there can have a node fenced, so it is new, and no tenant has a right in it.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
{{- end }}
{{- if eq $mode "Active" }}
---
# Any job may take a probe's GPUs, and a probe takes none from a job.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
value: -1000
preemptionPolicy: Never
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $namespace }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # A probe for each suspect node.
  - apiGroups: [ncclscope.dev]
    resources: [ncclprobes]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $namespace }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "ncclscope.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
