{{- /*
`helm upgrade --reuse-values` puts the installed chart's values in place of values.yaml, so those that are newer would
be missing. This adds them to .Values for the other templates: Helm renders the deepest first.
*/ -}}
{{- define "ncclscope.newerDefaults" -}}
agent: {}
mode: Active
defaultProfile: {namespaceSelector: {}, spec: {}}
installCRDs: true
aggregateRoles: true
certManager: {}
probes: {enabled: true}
placement: {nodeSelector: {}, maxMarkedPercent: 25, forgetAfter: 7d}
prometheus: {query: {url: "", tenant: "", interval: 30s}}
grafana: {url: "", fleet: {folder: NCCL}, operator: {instanceSelector: {}}}
alerts: {labels: {}, rules: {}}
log: {format: json, level: info}
replicas: 2
{{- end }}

{{- /* Given values and defaults. Unlike `merge`, it leaves a false or a zero alone. */ -}}
{{- define "ncclscope.fillIn" -}}
{{- $values := first . }}
{{- range $name, $default := last . }}
  {{- if not (hasKey $values $name) }}
  {{- $_ := set $values $name $default }}
  {{- else if kindIs "map" $default }}
  {{- include "ncclscope.fillIn" (list (get $values $name) $default) }}
  {{- end }}
{{- end }}
{{- end }}

{{- include "ncclscope.fillIn" (list .Values (include "ncclscope.newerDefaults" . | fromYaml)) -}}
