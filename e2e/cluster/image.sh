#!/bin/bash
# image.sh NAME ROOT USER ENTRYPOINT...: makes an image of the folder ROOT, and loads it on every node.
source "$(dirname "$0")/common.sh"

work=$(mktemp -d "$STATE/image.XXXXXX")
trap 'rm -rf "$work"' EXIT

TMPDIR=$work "$(dirname "$0")/../../image/pack.sh" "$@" >"$work/image.tar"

imports=()
for socket in "$STATE"/node*/containerd.sock; do
  ctr --address "$socket" --namespace k8s.io images import "$work/image.tar" >/dev/null &
  imports+=($!)
done
for import in "${imports[@]}"; do wait "$import"; done
