#!/bin/bash
# image.sh NAME ROOT USER ENTRYPOINT...: makes an image of the folder ROOT, and loads it on every node.
source "$(dirname "$0")/common.sh"

name=$1 root=$2 user=$3
work=$(mktemp -d "$STATE/image.XXXXXX")
trap 'rm -rf "$work"' EXIT

tar -C "$root" --numeric-owner --owner=0 --group=0 --mode=a+rX,go-w -cf "$work/layer.tar" .
cd "$work"
jq --null-input --arg architecture "$(dpkg --print-architecture)" --arg user "$user" \
  --arg layer "sha256:$(openssl dgst -sha256 -r layer.tar | cut -c-64)" --args '{
    os: "linux", architecture: $architecture, rootfs: {type: "layers", diff_ids: [$layer]},
    config: {User: $user, Entrypoint: $ARGS.positional, Env: ["PATH=/usr/local/bin:/bin"]}}' -- "${@:4}" >config.json
jq --null-input --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >manifest.json
tar -cf image.tar manifest.json config.json layer.tar

imports=()
for socket in "$STATE"/node*/containerd.sock; do
  ctr --address "$socket" --namespace k8s.io images import image.tar >/dev/null &
  imports+=($!)
done
for import in "${imports[@]}"; do wait "$import"; done
