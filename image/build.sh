#!/bin/bash
# build.sh DIST: packs the binary and the plugin in DIST as DIST/image.tar, with no container engine.
#
# The image has no base: beside those two it holds only this machine's copies of the libraries that the binary loads.
set -euo pipefail

dist=$1 here=$(dirname "$0")
name=ncclscope:$("$dist/ncclscope" --version | cut -d' ' -f2)
root=$(mktemp -d)
trap 'rm -rf "$root" "$dist/image.tar.draft"' EXIT

install -D "$dist/ncclscope" "$root/usr/local/bin/ncclscope"
install -m 644 "$dist/libnccl-profiler-scope.so" "$root/usr/local/bin/"
install -D -m 644 "$here/../LICENSE" "$root/usr/share/doc/ncclscope/LICENSE"
env -u LD_LIBRARY_PATH ldd "$dist/ncclscope" | grep --only-matching '/[^ ]*' | while read -r library; do
  install -D "$library" "$root$library"
done

"$here/pack.sh" "$name" "$root" 65532:65532 /usr/local/bin/ncclscope >"$dist/image.tar.draft"
mv "$dist/image.tar.draft" "$dist/image.tar"
echo "$dist/image.tar holds $name"
