{{/* The name of every object. It also names a Service, which cannot be long or start with a digit. */}}
{{- define "ncclscope.name" -}}
{{- $name := hasPrefix "ncclscope" .Release.Name | ternary .Release.Name (print "ncclscope-" .Release.Name) }}
{{- $name | replace "." "-" | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "ncclscope.selector" -}}
app.kubernetes.io/name: ncclscope
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ncclscope.labels" -}}
{{ include "ncclscope.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ncclscope.clusterMetadata" -}}
name: {{ include "ncclscope.name" . }}
labels:
  {{- include "ncclscope.labels" . | nindent 2 }}
{{- end }}

{{- define "ncclscope.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "ncclscope.clusterMetadata" . }}
{{- end }}

{{- define "ncclscope.image" -}}
{{- $repository := required "set image.repository to where you pushed the ncclscope image" .Values.image.repository }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- if kindIs "float64" $tag }}
{{- fail "put image.tag in quotes: YAML reads it as a number, and 1.10 would become 1.1" }}
{{- end }}
{{- with .Values.image.registry | default (.Values.global | default dict).imageRegistry }}
{{- /* As container runtimes read it, a first part with a dot or a port, or localhost, is a registry. */}}
{{- $repository = print (trimSuffix "/" .) "/" (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $repository "") }}
{{- end }}
{{- print $repository ":" (toString $tag) }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Given an entry of imagePullSecrets, which people write both ways. */}}
{{- define "ncclscope.secretName" -}}
{{- if kindIs "map" . }}{{ .name }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{- define "ncclscope.excludedNamespaces" -}}
{{- concat (list "kube-system" .Release.Namespace) .Values.excludedNamespaces | toStrings | uniq | toJson }}
{{- end }}

{{/* Not empty if the operator has a PodMonitor. */}}
{{- define "ncclscope.monitored" -}}
{{- if and .Values.prometheus.podMonitors (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}yes{{ end }}
{{- end }}
