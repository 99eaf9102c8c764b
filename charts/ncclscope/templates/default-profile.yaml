{{- if .Values.defaultProfile.enabled }}
{{- $name := include "ncclscope.name" . -}}
# This role also owns the default profiles, so that they go when it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-default
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # To see which namespaces the selector matches.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To keep the profile in them. It is created by a patch, which is why the name can narrow `create`.
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles]
    resourceNames: [{{ $name }}-default]
    verbs: [create, patch, delete]
  # For the owner's UID.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}-default]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-default
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-default}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
