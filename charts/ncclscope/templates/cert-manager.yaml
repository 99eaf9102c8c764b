{{- if .Values.certManager.enabled -}}
{{- $name := include "ncclscope.name" . -}}
{{- if not .Values.certManager.issuerRef -}}
# An authority of its own, which outlasts the certificate: a self-signed one would change the caBundle at each renewal.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-self-signed
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}-authority
  labels:
    {{- include "ncclscope.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: ncclscope authority
  duration: 87600h0m0s
  secretName: {{ $name }}-authority
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
---
{{ end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  secretName: {{ $name }}-tls
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- end }}
