{{- /* People write a field both with and without `spec.`, and `--set 'list={}'` gives one empty string. */ -}}
{{- define "ncclscope.allowedOverrides" -}}
{{- $fields := list }}
{{- range .Values.defaultProfile.allowOverrides }}{{ $fields = trim . | trimPrefix "." | trimPrefix "spec." | append $fields }}{{ end }}
{{- compact $fields | uniq | toJson }}
{{- end }}

{{- /* Not empty if tenants may not keep their pods from being profiled. */ -}}
{{- define "ncclscope.forbidsOptOut" -}}
{{- if and .Values.defaultProfile.enforce (not (include "ncclscope.allowedOverrides" . | fromJsonArray | has "mode")) }}yes{{ end }}
{{- end }}

{{- /* No RoleBinding gives a right in all namespaces. Admins, the operator and Kubernetes' own controllers have it. */ -}}
{{- define "ncclscope.byAnAdmin" -}}
authorizer.group('ncclscope.dev').resource('ncclprofiles').name('{{ include "ncclscope.name" . }}-default').check('delete').allowed()
{{- end }}

{{- /* RBAC cannot leave one name out of a tenant's rights. */ -}}
{{- define "ncclscope.defaultProfileGuard" -}}
{{- $name := include "ncclscope.name" . -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [ncclscope.dev], apiVersions: ["*"], resources: [ncclprofiles], operations: [UPDATE, DELETE], scope: Namespaced}
  objectSelector:
    matchLabels: {ncclscope.dev/default-of: {{ $name }}}
matchConditions:
  # A request to delete a whole collection has no name.
  - {name: the-default-profile, expression: "oldObject.metadata.name == '{{ $name }}-default'"}
validations:
  # A tenant may still annotate it, as to end a pause.
  - expression: >-
      object != null && object.spec == oldObject.spec && [[object, oldObject].map(it, dyn(it.metadata))].all(both,
      both[0].?labels == both[1].?labels && both[0].?finalizers == both[1].?finalizers &&
      both[0].?ownerReferences == both[1].?ownerReferences &&
      both[0].?annotations[?'ncclscope.dev/allow-overrides'] == both[1].?annotations[?'ncclscope.dev/allow-overrides'])
      || {{ include "ncclscope.byAnAdmin" . }}
    reason: Forbidden
    message: {{ $name }}-default belongs to the cluster's admin. To change how your pods are profiled, create an NcclProfile of your own
{{- end }}

{{- /* Given a label selector, CEL that holds if it matches `labels`. */ -}}
{{- define "ncclscope.selects" -}}
true
{{- range $key, $value := .matchLabels }} && labels[?{{ toJson $key }}] == optional.of({{ toJson $value }}){{ end }}
{{- range .matchExpressions }} && {{ if has .operator (list "NotIn" "DoesNotExist") }}!{{ end -}}
({{ toJson .key }} in labels{{ if .values }} && labels[{{ toJson .key }}] in {{ toJson .values }}{{ end }})
{{- end }}
{{- end }}

{{- /* For clusters in which tenants may label their namespaces. Each variable is of the old one, and of the new. */ -}}
{{- define "ncclscope.namespaceGuard" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize], operations: [CREATE, UPDATE]}
  namespaceSelector:
    {{- include "ncclscope.namespaceSelector" . | nindent 4 }}
variables:
  - {name: labels, expression: "[oldObject, object].map(it, it != null && has(it.metadata.labels) ? it.metadata.labels : {})"}
  - name: selected
    expression: {{ printf "variables.labels.map(labels, %s)" (include "ncclscope.selects" (.Values.defaultProfile.namespaceSelector | default dict)) | quote }}
  - name: optedOut
    expression: "variables.labels.map(labels, labels[?'ncclscope.dev/inject'].orValue('') in ['false', 'False', 'FALSE'])"
validations:
  - expression: oldObject == null || !variables.selected[0] || variables.selected[1] || {{ include "ncclscope.byAnAdmin" . }}
    reason: Forbidden
    message: these labels would take the namespace out of the cluster's policy for ncclscope, which only the cluster's admin may do
  - expression: >-
      !(variables.selected[1] && variables.optedOut[1]) || variables.selected[0] && variables.optedOut[0]
      || {{ include "ncclscope.byAnAdmin" . }}
    reason: Forbidden
    message: the cluster's policy lets only the cluster's admin label a namespace ncclscope.dev/inject=false
{{- end }}

{{- $allowed := include "ncclscope.allowedOverrides" . | fromJsonArray }}
{{- if and .Values.defaultProfile.enforce (not .Values.defaultProfile.enabled) }}
{{- fail "defaultProfile.enforce needs a profile to enforce: set defaultProfile.enabled=true" }}
{{- else if and .Values.defaultProfile.enforce (not (include "ncclscope.hasPolicies" .)) }}
{{- fail "defaultProfile.enforce needs Kubernetes 1.30, whose admission policies keep tenants from editing the profile" }}
{{- else if and $allowed (not .Values.defaultProfile.enforce) }}
{{- fail "tenants may override every field, whatever defaultProfile.allowOverrides says, until you set defaultProfile.enforce=true" }}
{{- end }}
{{- range $path := $allowed }}
  {{- $schema := (first ($.Files.Get "files/ncclprofiles.yaml" | fromYaml).spec.versions).schema.openAPIV3Schema.properties.spec }}
  {{- range splitList "." $path }}
    {{- if not $schema.properties }}
    {{- fail (printf "defaultProfile.allowOverrides: %s is within a list, a map or a value: allow that as a whole" $path) }}
    {{- else if not (hasKey $schema.properties .) }}
    {{- fail (printf "defaultProfile.allowOverrides: %s is unknown: the fields there are %s" $path (keys $schema.properties | sortAlpha | join ", ")) }}
    {{- end }}
    {{- $schema = get $schema.properties . }}
  {{- end }}
{{- end }}

{{- if and .Values.defaultProfile.enabled (include "ncclscope.hasPolicies" .) }}
{{ include "ncclscope.policy" (dict "chart" . "suffix" "default-profile" "spec" (include "ncclscope.defaultProfileGuard" .)) }}
{{- end }}
{{- if include "ncclscope.forbidsOptOut" . }}
---
{{ include "ncclscope.policy" (dict "chart" . "suffix" "namespace-labels" "spec" (include "ncclscope.namespaceGuard" .)) }}
{{- end }}
