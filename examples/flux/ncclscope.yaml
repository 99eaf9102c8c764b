apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: ncclscope
  namespace: flux-system
spec:
  url: https://git.example.com/ncclscope.git
  ref: {branch: main}
  interval: 10m
---
# The CRD is one of the chart's templates, so it is upgraded with no `crds` policy.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: ncclscope
  namespace: flux-system
spec:
  interval: 10m
  chart:
    spec:
      chart: charts/ncclscope
      sourceRef: {kind: GitRepository, name: ncclscope}
      reconcileStrategy: Revision
  releaseName: ncclscope
  targetNamespace: ncclscope
  storageNamespace: ncclscope
  install: {createNamespace: true}
  driftDetection: {mode: enabled}
  values:
    image:
      repository: registry.example.com/ncclscope
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: ncclscope-profile
  namespace: flux-system
spec:
  interval: 10m
  # Until the CRD is there.
  retryInterval: 30s
  sourceRef: {kind: GitRepository, name: ncclscope}
  path: examples/profile
  prune: true
  # For the profile's Ready condition, which no finding makes false.
  wait: true
