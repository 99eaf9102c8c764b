#!/bin/bash
# build.sh OUTPUT: builds the plugin so that it loads in any job's image, and checks that it does.
set -euo pipefail
output=$(realpath --canonicalize-missing "$1")
cd "$(dirname "$0")/.."
# shellcheck source=../packaging/old-glibc.sh
source packaging/old-glibc.sh

build --profile plugin --package ncclscope-plugin --crate-type cdylib
# The binary carries this file, and is built again if its date changes.
install -D --compare -m 644 "$target/plugin/libnccl_profiler_scope.so" "$output"

exports=$(nm --dynamic --defined-only --format=posix "$output" | cut -d' ' -f1 | xargs)
[[ $exports == "$(echo ncclProfiler_v{1,4,5,6,7,8})" ]] || die "it exports $exports"
(($(stat --format=%s "$output") < 1000000)) || die "it is 1 MB or more"
[[ -z $sysroot ]] || check_old_glibc "$output"
