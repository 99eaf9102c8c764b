# No ignoreDifferences is needed: the chart renders neither the webhook's caBundle and path nor the Secret's data.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: ncclscope
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ncclscope.git
    targetRevision: main
    path: charts/ncclscope
    helm:
      releaseName: ncclscope
      valuesObject:
        image:
          repository: registry.example.com/ncclscope
  destination:
    server: https://kubernetes.default.svc
    namespace: ncclscope
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: ncclscope-profile
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ncclscope.git
    targetRevision: main
    path: examples/profile
  destination:
    server: https://kubernetes.default.svc
    namespace: training
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [ServerSideApply=true]
    # Until the CRD is there.
    retry:
      limit: 10
      backoff: {duration: 10s}
