{{- if .Values.prometheus.google.enabled -}}
{{- $name := include "ncclscope.name" . -}}
# A ClusterPodMonitoring would keep the jobs' namespaces on the series, but would send the token to any tenant's pod
# that has these labels.
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ncclscope.selector" . | nindent 6 }}
  targetLabels:
    metadata: [pod]
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials:
          secret: {name: {{ include "ncclscope.tokenSecret" . | quote }}, key: token}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-collector
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # Google's collectors read the token themselves.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "ncclscope.tokenSecret" . | quote }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-collector
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-collector}
subjects:
  - {kind: ServiceAccount, name: collector, namespace: {{ .Values.prometheus.google.namespace | quote }}}
{{- end }}
