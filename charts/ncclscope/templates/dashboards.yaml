{{- if include "ncclscope.oncePerCluster" (list . .Values.grafana.fleet.enabled) -}}
{{- $grafana := .Values.grafana }}
{{- $isResource := and $grafana.operator.enabled (.Capabilities.APIVersions.Has "grafana.integreatly.org/v1beta1/GrafanaDashboard") }}
{{- $labels := include "ncclscope.textual" $grafana.dashboardLabels | fromJson }}
{{- $labels = merge $labels (include "ncclscope.labels" . | fromYaml) }}
{{- range $path, $file := .Files.Glob "files/dashboards/*.json" }}
{{- $name := print (include "ncclscope.name" $) "-dashboard-" (base $path | trimSuffix ".json") }}
{{- $dashboard := toString $file | fromJson }}
{{- with $grafana.datasource }}
{{- $_ := set (first $dashboard.templating.list) "current" (dict "text" . "value" .) }}
{{- end }}
{{- $json := toRawJson $dashboard }}
---
{{- if $isResource }}
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata:
  namespace: {{ $.Release.Namespace | quote }}
  # An object's instanceSelector cannot be changed, so another selector makes another object.
  name: {{ $name }}-{{ toJson $grafana.operator.instanceSelector | sha256sum | trunc 6 }}
  labels: {{ toJson $labels }}
spec:
  instanceSelector: {{ toJson $grafana.operator.instanceSelector }}
  allowCrossNamespaceImport: true
  folder: {{ quote $grafana.fleet.folder }}
  json: {{ quote $json }}
{{- else }}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ $.Release.Namespace | quote }}
  name: {{ $name }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
  annotations:
    k8s-sidecar-target-directory: {{ quote $grafana.fleet.folder }}
    grafana_folder: {{ quote $grafana.fleet.folder }}
data:
  {{ $name }}.json: {{ quote $json }}
{{- end }}
{{- end }}
{{- end }}
