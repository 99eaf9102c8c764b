#!/bin/bash
# build.sh OUTPUT: builds the plugin so that it loads in any job's image, and checks that it does.
#
# It is linked against glibc 2.17, with its own copy of the unwinder in place of libgcc_s.
set -euo pipefail
output=$(realpath --canonicalize-missing "$1")
cd "$(dirname "$0")/.."
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")

die() { echo "build.sh: $*" >&2; exit 1; }

# build RUSTC_FLAG...
build() {
  CARGO_PROFILE_RELEASE_LTO=true CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1 \
    cargo rustc --locked --release --package ncclscope-plugin --crate-type cdylib -- "$@"
  install -D -m 644 "$target/release/libnccl_profiler_scope.so" "$output"
}

if ! bin=$(e2e/tools/fetch.sh glibc); then
  [[ ${CI:-false} =~ ^(false|0)$ ]] || die "cannot fetch glibc 2.17"
  build
  echo "build.sh: WARNING: glibc 2.17 could not be fetched, so the plugin needs this machine's glibc or a later one" >&2
  exit
fi
sysroot=$(echo "${bin%/bin}"/*-conda-linux-gnu/sysroot)
unwinder=$(echo "${bin%/bin}"/lib/gcc/*/*/libgcc_eh.a)
mkdir -p "$target/unwinder"
echo "INPUT(\"$unwinder\")" >"$target/unwinder/libgcc_s.so"
search=(-L "$target/unwinder" -L "$sysroot/usr/lib64")
build -C link-arg=--sysroot="$sysroot" "${search[@]}"

exports=$(nm --dynamic --defined-only --format=posix "$output" | cut -d' ' -f1 | xargs)
[[ $exports == "ncclProfiler_v1 ncclProfiler_v4 ncclProfiler_v5 ncclProfiler_v6" ]] || die "it exports $exports"
(($(stat --format=%s "$output") < 1000000)) || die "it is 1 MB or more"
needs=$(objdump --private-headers "$output" | awk '$1 == "NEEDED" && $2 !~ /^(libc\.|libdl\.|libpthread\.|librt\.|ld-)/')
[[ -z $needs ]] || die "it needs more than glibc: $needs"
# The old loader itself binds every symbol.
loader=$(echo "$sysroot"/lib64/ld-linux*)
unbound=$(LD_TRACE_LOADED_OBJECTS=1 LD_BIND_NOW=1 LD_WARN=1 "$loader" --library-path "$sysroot/lib64" "$output" 2>&1) ||
  die "glibc 2.17 cannot load it: $unbound"
! grep -E 'not found|undefined' <<<"$unbound" || die "glibc 2.17 cannot load it"
