{{- /* Here and not in crds/, which Helm never upgrades. */ -}}
{{ .Files.Get "files/ncclprofiles.yaml" }}
