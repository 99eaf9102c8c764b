{{- /* The operator creates a probe's pods with its own rights, so the probe's author must have them too. */ -}}
{{- define "ncclscope.probeAuthors" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [ncclscope.dev], apiVersions: ["*"], resources: [ncclprobes], operations: [CREATE, UPDATE], scope: Namespaced}
  namespaceSelector:
    {{- include "ncclscope.namespaceSelector" . | nindent 4 }}
matchConditions:
  # A garbage collector changes only finalizers and owners.
  - name: could-start-a-run
    expression: >-
      oldObject == null || object.spec != oldObject.spec || has(object.metadata.annotations) &&
      (!has(oldObject.metadata.annotations) || object.metadata.annotations != oldObject.metadata.annotations)
validations:
  - expression: authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
    reason: Forbidden
    message: an NcclProbe creates pods, so writing one takes the right to create pods in its namespace
{{- end }}

{{- /* RBAC cannot narrow a right to the pods that have a label, or leave a namespace out. */ -}}
{{- define "ncclscope.probePods" -}}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, DELETE], scope: Namespaced}
{{ include "ncclscope.onlyForTheOperator" . }}
variables:
  - {name: pod, expression: "object == null ? oldObject.metadata : object.metadata"}
validations:
  - expression: has(variables.pod.labels) && 'ncclscope.dev/probe-uid' in variables.pod.labels
    reason: Forbidden
    message: ncclscope creates and deletes only the pods of probes
  - expression: {{ printf "!(request.namespace in %s + %s)" (include "ncclscope.excludedNamespaces" .) (toStrings .Values.ignoreNamespaces | toJson) | quote }}
    reason: Forbidden
    message: this release of ncclscope runs no probe in this namespace
{{- end }}

{{- /* Even with probes off, or one that was written meanwhile would run once they are on. */ -}}
{{- if include "ncclscope.hasPolicies" . }}
{{ include "ncclscope.policy" (dict "chart" . "suffix" "probe-authors" "spec" (include "ncclscope.probeAuthors" .)) }}
{{- end }}
{{- if include "ncclscope.runsProbes" . }}
---
{{ include "ncclscope.policy" (dict "chart" . "suffix" "probe-pods" "spec" (include "ncclscope.probePods" .)) }}
{{- end }}
