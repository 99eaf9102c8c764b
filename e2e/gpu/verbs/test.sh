#!/bin/bash
# Tests the stand-in, with no NCCL, GPU or root.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

./build.sh "$work" -Werror
cc -D_GNU_SOURCE -Wall -Werror tests/wire.c wire.c fabric.c -o "$work/wire" -pthread -lm
cc -D_GNU_SOURCE -Wall -Werror tests/verbs.c "$work/libibverbs.so.1" -o "$work/verbs" -pthread -ldl
"$work/wire" "$work"
LD_LIBRARY_PATH=$work "$work/verbs" "$work"
