{{- if .Values.aggregateRoles -}}
# Whoever may view a namespace may read its profiles, its probes and their findings.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "ncclscope.name" . }}-view
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles, ncclprofiles/status, ncclprobes, ncclprobes/status]
    verbs: [get, list, watch]
  # These have no namespace, so only whoever may view all namespaces gets them.
  - apiGroups: [ncclscope.dev]
    resources: [ncclfaults]
    verbs: [get, list, watch]
---
# Whoever may edit a namespace may write its profiles and probes, though not their status. Kubernetes adds view to
# edit, and edit to admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "ncclscope.name" . }}-edit
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles, ncclprobes]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
