#!/bin/bash
# root.sh DIST ROOT: fills the folder ROOT with the image's files.
#
# The image has no base: beside the binary and the plugin in DIST it holds only this machine's copies of the
# libraries that the binary loads.
set -euo pipefail

dist=$1 root=$2

install -D "$dist/ncclscope" "$root/usr/local/bin/ncclscope"
install -m 644 "$dist/libnccl-profiler-scope.so" "$root/usr/local/bin/"
install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/usr/share/doc/ncclscope/LICENSE"

mapfile -t libraries < <(env -u LD_LIBRARY_PATH ldd "$dist/ncclscope" | sed -nE 's|^[^/]*(/.*) \(0x.*|\1|p')
# Before 2.34, glibc loads these only when it looks up a name, such as Prometheus's.
folder=$(dirname "$(printf '%s\n' "${libraries[@]}" | grep '/libc\.so')")
for library in "${libraries[@]}" "$folder"/lib{nss_dns,nss_files,resolv}.so.2; do
  [[ ! -e $library ]] || install -D "$library" "$root$library"
done
