#!/bin/bash
# build.sh FOLDER [FLAG...]: leaves the stand-in there, under both names that NCCL tries.
set -euo pipefail
here=$(dirname "$0") folder=$1
shift
cc -D_GNU_SOURCE -O2 -g -Wall "$@" -shared -fPIC -Wl,-soname,libibverbs.so.1,--version-script="$here/exports.map" \
  "$here"/*.c -o "$folder/libibverbs.so.1" -pthread -lm
ln -sf libibverbs.so.1 "$folder/libibverbs.so"
