# kustomize build --enable-helm --load-restrictor LoadRestrictionsNone examples/kustomize |
#   kubectl apply --server-side --filename -
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml]
helmGlobals:
  chartHome: ../../charts
helmCharts:
  - name: ncclscope
    releaseName: ncclscope
    # Set the namespace and the image here, and not with Kustomize's `namespace` and `images`: both are also in the
    # operator's flags.
    namespace: ncclscope
    # The version of your cluster. Below 1.30 no probe is run.
    kubeVersion: "1.30.0"
    valuesInline:
      image:
        repository: registry.example.com/ncclscope
