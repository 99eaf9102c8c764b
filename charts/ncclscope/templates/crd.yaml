{{- /* Here and not in crds/, which Helm never upgrades. */ -}}
{{- if .Values.installCRDs -}}
{{ .Files.Get "files/ncclprofiles.yaml" }}
---
{{ .Files.Get "files/ncclprobes.yaml" }}
---
{{ .Files.Get "files/ncclfaults.yaml" }}
{{- end }}
