{{- define "ncclscope.rulesInProfiledNamespaces" -}}
# Profiles say what to inject, and their status is where findings go.
- apiGroups: [ncclscope.dev]
  resources: [ncclprofiles]
  verbs: [list, watch]
- apiGroups: [ncclscope.dev]
  resources: [ncclprofiles/status]
  verbs: [update]
# Probes say what to measure, and their status is the verdict.
- apiGroups: [ncclscope.dev]
  resources: [ncclprobes]
  verbs: [list, watch]
- apiGroups: [ncclscope.dev]
  resources: [ncclprobes/status]
  verbs: [patch]
{{- if include "ncclscope.runsProbes" . }}
# Probes' pods. The policy in probes.yaml keeps the operator from any other.
- apiGroups: [""]
  resources: [pods]
  verbs: [create, deletecollection]
{{- end }}
# To group pods into jobs and find their agents. Only namespaces that have a profile are watched.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
# To leave a pod alone if the agent would have it refused.
- apiGroups: [""]
  resources: [limitranges, resourcequotas]
  verbs: [list, watch]
# Each job's dashboard and record. RBAC cannot narrow this to the ones with our labels, which are all that we watch.
# `get` is to see whether a pod's envFrom names another profiler.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
# Each job's PodMonitor. With prometheus.podMonitors off, only to remove those made before.
- apiGroups: [monitoring.coreos.com]
  resources: [podmonitors]
  verbs: [list, watch, delete{{ if .Values.prometheus.podMonitors }}, create, patch{{ end }}]
# Each job's PodMonitoring, in the same way.
- apiGroups: [monitoring.googleapis.com]
  resources: [podmonitorings]
  verbs: [list, watch, delete{{ if .Values.prometheus.google.enabled }}, create, patch{{ end }}]
# Each job's GrafanaDashboard, likewise.
- apiGroups: [grafana.integreatly.org]
  resources: [grafanadashboards]
  verbs: [list, watch, delete{{ if .Values.grafana.operator.enabled }}, create, patch{{ end }}]
# An Event when a finding opens or closes.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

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
  {{- if not .Values.watchNamespaces }}
  {{- include "ncclscope.rulesInProfiledNamespaces" . | nindent 2 }}
  {{- end }}
  {{- if .Values.nodes.readLabels }}
  # For the labels that name their switches, and the conditions that say why a job failed there.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  # To say in a profile's status that its namespace has opted out. Only namespaces that have a profile are watched.
  - apiGroups: [""]
    resources: [namespaces]
    {{- with .Values.watchNamespaces }}
    resourceNames: {{ toStrings . | uniq | toJson }}
    {{- end }}
    verbs: [list, watch]
  # The admin's record of bad hardware.
  - apiGroups: [ncclscope.dev]
    resources: [ncclfaults]
    verbs: [list, watch, create, update, delete]
  # To give the API server the webhook's secret path, and have it trust the certificate that the operator makes.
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
  # To keep that certificate, the key that agents know the operator by, and the token of its metrics.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch]
  {{- if .Values.certManager.enabled }}
  # To serve cert-manager's certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [list, watch]
  {{- end }}
  # To elect a leader. The Lease is created by an update, which is why the name can narrow `create`.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, create, update]
  # To tell the admin of a fault that hits several jobs, or that defaultProfile.spec is wrong.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # To list its own replicas for Prometheus.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To have them scraped if the PodMonitor CRD comes after the chart, and to step aside once the chart has a monitor.
  - apiGroups: [monitoring.coreos.com]
    resources: [podmonitors]
    verbs: [list, watch, delete{{ if .Values.prometheus.podMonitors }}, create, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- range .Values.watchNamespaces | toStrings | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote . }}
  name: {{ $name }}-profiling
  labels:
    {{- include "ncclscope.labels" $ | nindent 4 }}
rules:
  {{- include "ncclscope.rulesInProfiledNamespaces" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote . }}
  name: {{ $name }}-profiling
  labels:
    {{- include "ncclscope.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-profiling}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
