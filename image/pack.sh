#!/bin/bash
# pack.sh NAME:TAG ROOT USER ENTRYPOINT...: prints an OCI image of the folder ROOT, as an archive.
#
# Like what `docker save` makes, the archive also has the manifest.json that older tools look for.
set -euo pipefail

name=$1 root=$2 user=$3
[[ "$*" != *[\"\\]* ]] || { echo "pack.sh: an argument has a quote or a backslash: $*" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/blobs/sha256"

# With no dates or owners, the same files make the same image.
archive() { tar --create --file - --sort=name --mtime=@0 --numeric-owner --owner=0 --group=0 --mode=a+rX,go-w "$@"; }

# Stores its input as a blob, and prints the digest.
store() {
  local digest
  digest=$(tee "$work/blob" | sha256sum | cut -c-64)
  mv "$work/blob" "$work/blobs/sha256/$digest" && echo "$digest"
}

# describe TYPE DIGEST: the fields of a blob's descriptor.
describe() {
  printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' \
    "$1" "$2" "$(stat --format=%s "$work/blobs/sha256/$2")"
}

platform="\"os\": \"linux\", \"architecture\": \"$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')\""
entrypoint=$(printf '"%s",' "${@:4}")
layer=$(archive --directory "$root" . | store)
config=$(store <<END
{$platform,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]},
 "config": {"User": "$user", "Entrypoint": [${entrypoint%,}], "Env": ["PATH=/usr/local/bin:/bin"]}}
END
)
manifest=$(store <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(describe config.v1+json "$config")},
 "layers": [{$(describe layer.v1.tar "$layer")}]}
END
)

# containerd takes this name as it is, and a kubelet asks it for a bare name in its long form.
full_name=$name
[[ $name == */* ]] || full_name=docker.io/library/$name
cd "$work"
cat >index.json <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json",
 "manifests": [{$(describe manifest.v1+json "$manifest"), "platform": {$platform},
   "annotations": {"io.containerd.image.name": "$full_name", "org.opencontainers.image.ref.name": "${name##*:}"}}]}
END
echo '{"imageLayoutVersion": "1.0.0"}' >oci-layout
echo "[{\"Config\": \"blobs/sha256/$config\", \"RepoTags\": [\"$name\"], \"Layers\": [\"blobs/sha256/$layer\"]}]" >manifest.json
archive oci-layout index.json manifest.json blobs
