{{/* Given a list of the root and a switch. Not empty if that is on, which by default it is in the release with the CRDs. */}}
{{- define "ncclscope.oncePerCluster" -}}
{{- if kindIs "bool" (last .) | ternary (last .) (first .).Values.installCRDs }}yes{{ end }}
{{- end }}

{{/* Given a map, the same in JSON with text for values, since YAML reads `true` and `1` as something else. */}}
{{- define "ncclscope.textual" -}}
{{- $text := dict }}
{{- range $key, $value := . }}{{ $_ := set $text $key (toString $value) }}{{ end }}
{{- toJson $text }}
{{- end }}

{{/* The operator's flags for reading Prometheus and for dashboards. */}}
{{- define "ncclscope.monitoringFlags" -}}
{{- with .Values.prometheus.query }}
{{- if and .url .urlSecret }}{{ fail "set prometheus.query.url or prometheus.query.urlSecret, not both" }}{{ end -}}
- --prometheus-interval={{ .interval }}
{{- with trim .url }}
- {{ print "--prometheus-url=" . | quote }}
{{- end }}
{{- if toString .tenant }}
{{- /* Helm reads a number in a values file as a float, and would print a long one with an exponent. */}}
- {{ print "--prometheus-tenant=" (kindIs "string" .tenant | ternary .tenant (int64 .tenant)) | quote }}
{{- end }}
{{- with .tenantHeader }}
- --prometheus-tenant-header={{ . }}
{{- end }}
{{- if .tokenSecret }}
- --prometheus-token-file=/prometheus-token/token
{{- end }}
{{- if .caSecret }}
- --prometheus-ca-file=/prometheus-ca/ca.crt
{{- end }}
{{- end }}
{{- range $key, $value := .Values.grafana.dashboardLabels }}
- {{ print "--dashboard-label=" $key "=" (toString $value) | quote }}
{{- end }}
{{- with .Values.grafana.datasource }}
- {{ print "--grafana-datasource=" (replace "$" "$$" .) | quote }}
{{- end }}
{{- if .Values.grafana.operator.enabled }}
- {{ print "--grafana-instances=" (toJson .Values.grafana.operator.instanceSelector) | quote }}
{{- end }}
{{- end }}
