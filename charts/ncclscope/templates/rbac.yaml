{{- $name := include "ncclscope.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "ncclscope.clusterMetadata" . | nindent 2 }}
rules:
  # Profiles say what to inject, and their status is where findings go.
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles]
    verbs: [list, watch]
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles/status]
    verbs: [update]
  # To group pods into jobs and find their agents. Only namespaces that have a profile are watched.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To leave a pod alone if the agent would have it refused.
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [list, watch]
  {{- if .Values.nodes.readLabels }}
  # For their labels. RBAC cannot narrow this to metadata, which is all that we ask for.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  # Each job's dashboard. RBAC cannot narrow this to the ones with our label, which are all that we watch.
  # `get` is to see whether a pod's envFrom names another profiler.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # Each job's PodMonitor. With prometheus.podMonitors off, only to remove those made before.
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors]
    verbs: [list, watch, delete{{ if .Values.prometheus.podMonitors }}, create, patch{{ end }}]
  # An Event when a finding opens or closes.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To have the API server trust the certificate that the operator makes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "ncclscope.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
rules:
  # To keep that certificate. The operator can read no other Secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
