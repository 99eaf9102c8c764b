#!/bin/bash
# pack.sh NAME ROOT USER ENTRYPOINT...: prints an image of the folder ROOT, as the archive that `docker save` makes.
set -euo pipefail

name=$1 root=$2 user=$3
[[ "$*" != *[\"\\]* ]] || { echo "pack.sh: an argument has a quote or a backslash: $*" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# With no dates or owners, the same files make the same image.
archive() { tar --create --sort=name --mtime=@0 --numeric-owner --owner=0 --group=0 --mode=a+rX,go-w "$@"; }

archive --directory "$root" --file "$work/layer.tar" .
cd "$work"
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
entrypoint=$(printf '"%s",' "${@:4}")
cat >config.json <<END
{"os": "linux", "architecture": "$architecture",
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]},
 "config": {"User": "$user", "Entrypoint": [${entrypoint%,}], "Env": ["PATH=/usr/local/bin:/bin"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
archive --file - manifest.json config.json layer.tar
