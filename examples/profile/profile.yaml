apiVersion: ncclscope.dev/v1alpha1
kind: NcclProfile
metadata:
  name: all
spec: {}
