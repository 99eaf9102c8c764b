#!/bin/bash
# image.sh NAME ROOT USER ENTRYPOINT...: makes an image of the folder ROOT, and loads it on every node.
source "$(dirname "$0")/common.sh"

work=$(mktemp -d "$STATE/image.XXXXXX")
trap 'rm -rf "$work"' EXIT

TMPDIR=$work "$(dirname "$0")/../../image/pack.sh" "$@" >"$work/image.tar"
"$(dirname "$0")/import.sh" "$work/image.tar"
