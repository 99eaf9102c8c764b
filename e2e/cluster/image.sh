#!/bin/bash
# image.sh NAME ROOT USER ENTRYPOINT...: makes an image of the folder ROOT, and loads it on every node.
source "$(dirname "$0")/common.sh"

work=$(mktemp -d "$STATE/image.XXXXXX")
trap 'rm -rf "$work"' EXIT

# A real image has these parts of glibc too, and a plugin that was linked for an old one names them.
find "$2" -name libc.so.6 -printf '%P\n' | while read -r libc; do
  cp "/${libc%/*}"/lib{dl.so.2,pthread.so.0,rt.so.1} "$2/${libc%/*}/"
done

TMPDIR=$work "$(dirname "$0")/../../image/pack.sh" "$@" >"$work/image.tar"
"$(dirname "$0")/import.sh" "$work/image.tar"
