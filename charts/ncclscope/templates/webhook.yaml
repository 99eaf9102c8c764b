# The operator fills this with its keys and its token, and sets the caBundle and a secret path below. None is rendered,
# so the chart gives the same bytes every time.
apiVersion: v1
kind: Secret
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "ncclscope.clusterMetadata" . | nindent 2 }}
  annotations:
    {{- include "ncclscope.admissionAnnotations" . | nindent 4 }}
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "ncclscope.name" . }}
    {{- end }}
webhooks:
  - name: inject.ncclscope.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: {{ include "ncclscope.name" . }}
        namespace: {{ .Release.Namespace | quote }}
        port: 443
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
      # Only dry runs, by which the operator finds out whether the API server reaches it.
      - {apiGroups: [ncclscope.dev], apiVersions: [v1alpha1], resources: [ncclprofiles/status], operations: [UPDATE], scope: Namespaced}
      {{- if .Values.defaultProfile.enforce }}
      # To tell a profile's author at once what the cluster's policy does not allow.
      - {apiGroups: [ncclscope.dev], apiVersions: [v1alpha1], resources: [ncclprofiles], operations: [CREATE, UPDATE], scope: Namespaced}
    matchConditions:
      - name: pods-dry-runs-and-new-specs
        expression: "request.operation == 'CREATE' || (has(request.subResource) && request.subResource == 'status' ? request.dryRun : object.spec != oldObject.spec)"
      {{- else }}
    matchConditions:
      - {name: pods-and-dry-runs, expression: "request.operation == 'CREATE' || request.dryRun"}
      {{- end }}
    # With the operator down or slow, pods start without profiling.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # Other webhooks may add the containers or labels that make a pod match.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    namespaceSelector:
      {{- include "ncclscope.namespaceSelector" . | nindent 6 }}
        - {key: ncclscope.dev/inject, operator: NotIn, values: ["false", "False", "FALSE"]}
    objectSelector:
      matchExpressions:
        {{- if include "ncclscope.forbidsOptOut" . }}
        # The operator then reads a pod's ncclscope.dev/inject itself, for namespaces that have no default profile.
        - {key: ncclscope.dev/probe-uid, operator: DoesNotExist}
        {{- else }}
        - {key: ncclscope.dev/inject, operator: NotIn, values: ["false"]}
        {{- end }}
