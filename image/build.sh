#!/bin/bash
# build.sh DIST: packs the binary and the plugin in DIST as DIST/image.tar, with no container engine.
set -euo pipefail

dist=$1 here=$(dirname "$0")
name=ncclscope:$("$dist/ncclscope" --version | cut -d' ' -f2)
root=$(mktemp -d)
trap 'rm -rf "$root" "$dist/image.tar.draft"' EXIT

"$here/root.sh" "$dist" "$root"
"$here/pack.sh" "$name" "$root" 65532:65532 /usr/local/bin/ncclscope >"$dist/image.tar.draft"
mv "$dist/image.tar.draft" "$dist/image.tar"
echo "$dist/image.tar holds $name"
