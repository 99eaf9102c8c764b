{{- if include "ncclscope.monitored" . -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.prometheus.monitorLabels }}
    {{ quote $key }}: {{ toString $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "ncclscope.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: {{ include "ncclscope.tokenSecret" . | quote }}, key: token}
      # The namespace on the operator's series is the job's, not its own.
      honorLabels: true
      relabelings:
        - {targetLabel: job, replacement: ncclscope-operator}
{{- end }}
