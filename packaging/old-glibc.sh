# shellcheck shell=bash
# Links for glibc 2.17, so that the result loads in any job's image. Source it in the checkout's root.
set -euo pipefail

die() { echo "${0##*/}: $*" >&2; exit 1; }

target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
sysroot='' link_flags=()
if glibc=$(e2e/tools/fetch.sh glibc); then
  sysroot=$(echo "${glibc%/bin}"/*-conda-linux-gnu/sysroot)
  # A copy of the unwinder takes the place of libgcc_s.
  mkdir -p "$target/unwinder"
  printf 'INPUT("%s")\n' "${glibc%/bin}"/lib/gcc/*/*/libgcc_eh.a >"$target/unwinder/libgcc_s.so"
  # Without -B the compiler takes this machine's start files, with which an old glibc runs no constructors.
  link_flags=(-C link-arg=--sysroot="$sysroot" -C link-arg=-B"$sysroot/usr/lib64")
  link_flags+=(-L "$target/unwinder" -L "$sysroot/usr/lib64")
else
  [[ ${CI:-false} =~ ^(false|0)$ ]] || die "cannot fetch glibc 2.17"
  echo "${0##*/}: WARNING: glibc 2.17 could not be fetched, so the result needs this machine's glibc or a later one" >&2
fi

# build CARGO_FLAG...: only the last crate is given the flags, so its dependencies are those of any other build.
build() { cargo rustc --locked "$@" -- "${link_flags[@]}"; }

# check_old_glibc FILE: fails unless it needs nothing but glibc, and the old loader itself binds every symbol.
check_old_glibc() {
  local needs unbound loader=("$sysroot"/lib64/ld-linux*)
  needs=$(objdump --private-headers "$1" | awk '$1 == "NEEDED" && $2 !~ /^(lib(c|m|dl|pthread|rt|util)\.|ld-)/')
  [[ -z $needs ]] || die "$1 needs more than glibc: $needs"
  unbound=$(LD_TRACE_LOADED_OBJECTS=1 LD_BIND_NOW=1 LD_WARN=1 "${loader[0]}" --library-path "$sysroot/lib64" "$1" 2>&1) ||
    die "glibc 2.17 cannot load $1: $unbound"
  ! grep -E 'not found|undefined' <<<"$unbound" || die "glibc 2.17 cannot load $1"
}
