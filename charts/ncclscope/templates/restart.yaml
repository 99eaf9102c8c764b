{{- /* Off, DryRun or On. Without quotes, YAML reads the first and the last as false and true. */ -}}
{{- define "ncclscope.restartMode" -}}
{{- $mode := (.Values.restart).mode | default "Off" }}
{{- if kindIs "bool" $mode }}On{{ else }}{{ $mode }}{{ end }}
{{- end }}

{{- /*
The operator evicts with its own rights, so a profile's author must have them too. This covers every namespace, and holds
with restarts off, or a profile that was written meanwhile would act once they are on.
*/ -}}
{{- define "ncclscope.restartAuthors" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [ncclscope.dev], apiVersions: ["*"], resources: [ncclprofiles], operations: [CREATE, UPDATE], scope: Namespaced}
matchConditions:
  # Any field counts: the selector and the priority say which pods, and detection says what is a hang.
  - name: changes-a-spec-that-restarts
    expression: has(object.spec) && has(object.spec.restart) && (oldObject == null || object.spec != oldObject.spec)
validations:
  - expression: >-
      authorizer.group('').resource('pods').subresource('eviction').namespace(request.namespace).check('create').allowed() ||
      authorizer.group('installer.ncclscope.dev').resource('restarts').check('delegate').allowed()
    reason: Forbidden
    message: >-
      spec.restart evicts pods, so writing a spec that has it takes the right to create pods/eviction in its namespace
{{- end }}

{{- /* RBAC cannot leave a namespace out. */ -}}
{{- define "ncclscope.evictions" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
{{ include "ncclscope.onlyForTheOperator" . }}
validations:
  - expression: {{ printf "!(request.namespace in %s + %s)" (include "ncclscope.excludedNamespaces" .) (toStrings .Values.ignoreNamespaces | toJson) | quote }}
    reason: Forbidden
    message: this release of ncclscope evicts no pod in this namespace
{{- end }}

{{- define "ncclscope.restartRules" -}}
# To see whether a job would come back. These are read only when one is due for a restart.
- {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, jaxjobs, paddlejobs, mpijobs], verbs: [get]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
{{- if eq (include "ncclscope.restartMode" .) "On" }}
# To restart it.
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}

{{- $mode := include "ncclscope.restartMode" . -}}
{{- $name := print (include "ncclscope.name" .) "-restart" -}}
{{- $subject := dict "kind" "ServiceAccount" "name" (include "ncclscope.name" .) "namespace" .Release.Namespace -}}
{{- if include "ncclscope.hasPolicies" . }}
{{ include "ncclscope.policy" (dict "chart" . "suffix" "restart-authors" "spec" (include "ncclscope.restartAuthors" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
rules:
  # To tell which profiles are older than that policy.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    resourceNames: [{{ $name }}-authors]
    verbs: [list, watch]
  # No API has this. It gets the installer's own spec.restart past that policy, when the operator writes default profiles.
  - {apiGroups: [installer.ncclscope.dev], resources: [restarts], verbs: [delegate]}
  {{- if and (ne $mode "Off") (not .Values.watchNamespaces) }}
  {{- include "ncclscope.restartRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- else if ne $mode "Off" }}
{{- fail "restart.mode needs Kubernetes 1.30, whose admission policies check who may ask for a restart" }}
{{- end }}
{{- if eq $mode "On" }}
---
{{ include "ncclscope.policy" (dict "chart" . "suffix" "evictions" "spec" (include "ncclscope.evictions" .)) }}
{{- end }}
{{- if ne $mode "Off" }}
{{- range .Values.watchNamespaces | toStrings | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote . }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" $ | nindent 4 }}
rules:
  {{- include "ncclscope.restartRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote . }}
  name: {{ $name }}
  labels:
    {{- include "ncclscope.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- end }}
