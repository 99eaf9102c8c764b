#!/bin/bash
# package.sh DIST [IMAGE]: turns what `make image` left in DIST into a release's files, in DIST/package.
#
# IMAGE is the repository that the plain manifest names.
set -euo pipefail
dist=$(realpath "$1") image=${2:-YOUR-REGISTRY/ncclscope}
cd "$(dirname "$0")/.."
# shellcheck source=old-glibc.sh
source packaging/old-glibc.sh

[[ -n $sysroot ]] || die "a release must be linked for glibc 2.17"
[[ ${image##*/} != *[:@]* ]] || die "write IMAGE with no tag or digest: the manifest adds the version"
check_old_glibc "$dist/ncclscope"
helm=$(e2e/tools/fetch.sh helm)/helm
version=$("$dist/ncclscope" --version | cut -d' ' -f2)
name=ncclscope-$version platform=linux-$(uname -m)
work=$(mktemp -d "$dist/package.XXXXXX")
trap 'rm -rf "$work"' EXIT
out=$work/package
mkdir "$out"

# It unpacks into a prefix such as /usr/local, and lists no folders, whose owners and modes tar would change.
make_archive() {
  local root=$work/root
  put() { install -D -m 644 /dev/stdin "$root/$1"; }
  install -D "$dist/ncclscope" "$root/bin/ncclscope"
  ln -s ncclscope "$root/bin/kubectl-ncclscope"
  put lib/libnccl-profiler-scope.so <"$dist/libnccl-profiler-scope.so"
  "$dist/ncclscope" completions bash | put share/bash-completion/completions/ncclscope
  "$dist/ncclscope" completions zsh | put share/zsh/site-functions/_ncclscope
  "$dist/ncclscope" completions fish | put share/fish/vendor_completions.d/ncclscope.fish
  put share/doc/ncclscope/LICENSE <LICENSE
  cargo tree --locked --package ncclscope --edges normal,no-proc-macro --prefix none --format '{p}: {l}' |
    sed '/^ncclscope/d; s/ (\*)$//' | LC_ALL=C sort --unique | put share/doc/ncclscope/DEPENDENCIES
  find "$root" ! -type d -printf '%P\n' | LC_ALL=C sort |
    tar --create --directory "$root" --files-from - --mtime=@0 --numeric-owner --owner=0 --group=0 | gzip --no-name
}

# 1.30 is the first version that has the policies which probes need.
make_manifest() {
  echo "# ncclscope $version, for Kubernetes 1.30 or later: the Helm chart with its default values."
  printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: ncclscope\n'
  "$helm" template ncclscope "$out/$name.tgz" --namespace ncclscope --kube-version 1.30.0 \
    --set-string "image.repository=$image" | sed -E '/^# Source: /d; s/(managed-by"?: ?"?)Helm/\1kubectl/'
}

make_archive >"$out/$name-$platform.tar.gz"
"$helm" package charts/ncclscope --version "$version" --app-version "$version" --destination "$out" >/dev/null
make_manifest >"$out/$name.yaml"
cp "$dist/image.tar" "$out/$name-image-$platform.tar"
(cd "$out" && sha256sum -- "$name"*) >"$out/SHA256SUMS"

rm -rf "$dist/package"
mv "$out" "$dist/package"
du --si --apparent-size "$1"/package/*
