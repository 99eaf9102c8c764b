#!/bin/bash
# import.sh ARCHIVE: loads an image on every node.
source "$(dirname "$0")/common.sh"

imports=()
for socket in "$STATE"/node*/containerd.sock; do
  ctr --address "$socket" --namespace k8s.io images import "$1" >/dev/null &
  imports+=($!)
done
for import in "${imports[@]}"; do wait "$import"; done
