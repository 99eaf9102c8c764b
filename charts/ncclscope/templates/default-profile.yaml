{{- /* Given a value, its schema and its path, fails for a field or a word that the schema does not have. */ -}}
{{- define "ncclscope.checkNames" -}}
{{- if and .schema.enum (not (has .value .schema.enum)) }}
{{- fail (printf "%s: got %v, must be one of %v" .path .value .schema.enum) }}
{{- else if and .schema.properties (kindIs "map" .value) }}
  {{- range $name, $field := .value }}
    {{- if not (hasKey $.schema.properties $name) }}
    {{- fail (printf "%s.%s is unknown: the fields there are %s" $.path $name (keys $.schema.properties | sortAlpha | join ", ")) }}
    {{- else if not (kindIs "invalid" $field) }}
    {{- include "ncclscope.checkNames" (dict "value" $field "schema" (get $.schema.properties $name) "path" (print $.path "." $name)) }}
    {{- end }}
  {{- end }}
{{- else if and .schema.items (kindIs "slice" .value) }}
  {{- range $index, $item := .value }}
  {{- include "ncclscope.checkNames" (dict "value" $item "schema" $.schema.items "path" (printf "%s[%d]" $.path $index)) }}
  {{- end }}
{{- end }}
{{- end }}

{{- if .Values.defaultProfile.enabled }}
{{- $schema := (first (.Files.Get "files/ncclprofiles.yaml" | fromYaml).spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- include "ncclscope.checkNames" (dict "value" .Values.defaultProfile.spec "schema" $schema "path" "defaultProfile.spec") }}
{{- $name := include "ncclscope.name" . -}}
# This role also owns the default profiles, so that they go when it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-default
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # To see which namespaces the selector matches.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # To keep the profile in them. It is created by a patch, which is why the name can narrow `create`.
  - apiGroups: [ncclscope.dev]
    resources: [ncclprofiles]
    resourceNames: [{{ $name }}-default]
    verbs: [create, patch, delete]
  # For the owner's UID.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $name }}-default]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-default
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-default}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
