{{- if include "ncclscope.oncePerCluster" (list . .Values.alerts.enabled) -}}
{{- $groups := list }}
{{- range (.Files.Get "files/alerts.json" | fromJson).groups }}
  {{- $rules := list }}
  {{- range .rules }}
    {{- $own := get $.Values.alerts.rules (trimPrefix "Nccl" .alert) | default dict }}
    {{- $labels := mergeOverwrite .labels $.Values.alerts.labels ($own.labels | default dict) (pick $own "severity") }}
    {{- $_ := set . "labels" (include "ncclscope.textual" $labels | fromJson) }}
    {{- $_ := set . "for" (dig "for" .for $own | toString) }}
    {{- $_ := set .annotations "dashboard_url" (print (trimSuffix "/" $.Values.grafana.url) .annotations.dashboard_url) }}
    {{- $docs := $.Values.alerts.docsURL | default "docs" | trimSuffix "/" }}
    {{- $_ := set .annotations "runbook_url" (print $docs (trimPrefix "docs" .annotations.runbook_url)) }}
    {{- if dig "enabled" true $own }}{{ $rules = append $rules . }}{{ end }}
  {{- end }}
  {{- if $rules }}{{ $groups = append $groups (dict "name" .name "rules" $rules) }}{{ end }}
{{- end }}
{{- if .Values.prometheus.google.enabled }}
apiVersion: monitoring.googleapis.com/v1
kind: ClusterRules
metadata:
  {{- include "ncclscope.clusterMetadata" . | nindent 2 }}
# Google narrows each rule to this cluster, and refuses them all if one has a matcher of its own for that.
spec: {{ dict "groups" $groups | toJson | replace `{cluster!=\"\"}` "" }}
---
{{- end }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
    {{- range $key, $value := .Values.prometheus.monitorLabels }}
    {{ quote $key }}: {{ toString $value | quote }}
    {{- end }}
spec:
  {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- else }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "ncclscope.name" . }}-alerts
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
data:
  rules.yaml: |
    {{- dict "groups" $groups | toYaml | nindent 4 }}
{{- end }}
{{- end }}
