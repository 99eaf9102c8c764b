#!/bin/bash
# binary.sh PLUGIN OUTPUT: builds the binary, with PLUGIN inside, so that it runs in any job's image.
set -euo pipefail
plugin=$(realpath "$1") output=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/.."
# shellcheck source=old-glibc.sh
source packaging/old-glibc.sh

NCCLSCOPE_PREBUILT_PLUGIN=$plugin build --release --package ncclscope --bin ncclscope
install -D "$target/release/ncclscope" "$output"
[[ -z $sysroot ]] || check_old_glibc "$output"
