apiVersion: ncclscope.dev/v1alpha1
kind: NcclProfile
metadata:
  name: llm
spec:
  podSelector: {matchLabels: {team: llm}}
  # The recording lasts 33 s and its fault 10 s, so both of these are shorter than their defaults.
  detection: {links: {slowFor: 3s}}
  prometheus: {interval: 2s}
