# A team's profile. Apply it after the operator, whose chart brings the CRD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: training
resources: [profile.yaml]
