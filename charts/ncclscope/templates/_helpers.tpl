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

{{/* The namespaces whose pods the release may change or create. */}}
{{- define "ncclscope.namespaceSelector" -}}
matchExpressions:
  - key: kubernetes.io/metadata.name
    operator: NotIn
    values: {{ include "ncclscope.excludedNamespaces" . }}
  {{- with .Values.ignoreNamespaces }}
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toStrings . | toJson }}}
  {{- end }}
  {{- with .Values.watchNamespaces }}
  - {key: kubernetes.io/metadata.name, operator: In, values: {{ toStrings . | toJson }}}
  {{- end }}
{{- end }}

{{/* AKS would else add to an object's namespaceSelector, and every later apply would conflict with that. */}}
{{- define "ncclscope.admissionAnnotations" -}}
admissions.enforcer/disabled: "true"
{{- end }}

{{/* Not empty if the cluster has ValidatingAdmissionPolicies. */}}
{{- define "ncclscope.hasPolicies" -}}
{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}yes{{ end }}
{{- end }}

{{/* Not empty if the operator runs probes. With no policy, nothing would check their authors' rights. */}}
{{- define "ncclscope.runsProbes" -}}
{{- if and (.Values.probes).enabled (include "ncclscope.hasPolicies" .) }}yes{{ end }}
{{- end }}

{{/* Given the chart's context, a suffix for the name, and a policy's spec as text. */}}
{{- define "ncclscope.policy" -}}
{{- $name := print (include "ncclscope.name" .chart) "-" .suffix -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" .chart | nindent 4 }}
  annotations:
    {{- include "ncclscope.admissionAnnotations" . | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- .spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" .chart | nindent 4 }}
  annotations:
    {{- include "ncclscope.admissionAnnotations" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

{{/* Has a policy apply to the operator's requests and to nobody else's. */}}
{{- define "ncclscope.onlyForTheOperator" -}}
matchConditions:
  - name: by-the-operator
    expression: >-
      has(request.userInfo.username) &&
      request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "ncclscope.name" . }}'
{{- end }}

{{/* Not empty if the operator has a PodMonitor. */}}
{{- define "ncclscope.monitored" -}}
{{- if and .Values.prometheus.podMonitors (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor") }}yes{{ end }}
{{- end }}

{{/* The Secret whose key `token` opens the operator's metrics and service discovery. */}}
{{- define "ncclscope.tokenSecret" -}}
{{- .Values.prometheus.tokenSecret | default (include "ncclscope.name" .) }}
{{- end }}
