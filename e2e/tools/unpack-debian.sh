#!/bin/bash
# unpack-debian.sh PREFIX SCRATCH PACKAGE...
#
# Unpacks the system's packages under PREFIX/debian, with whatever they need that is not installed, and puts the
# programs that tests use in PREFIX/bin. Installing them instead would start them as system-wide services.
set -euo pipefail

prefix=$1 scratch=$2
shift 2
command -v apt-get >/dev/null || { echo "unpack-debian.sh: $1 comes through apt-get, which is missing" >&2; exit 1; }

# Package lists of our own leave the system's alone, and need no root.
mkdir -p "$scratch"/{lists/partial,cache,debs}
apt=(apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
plan=$(LC_ALL=C "${apt[@]}" install --simulate --no-install-recommends "$@")
mapfile -t packages < <({ printf '%s\n' "$@" && awk '$1 == "Inst" { print $2 }' <<<"$plan"; } | sort -u)
cd "$scratch/debs"
"${apt[@]}" download "${packages[@]}"
for deb in *.deb; do dpkg-deb --extract "$deb" "$prefix/debian"; done

# wrap PATH: puts a program in PREFIX/bin, so that it finds the libraries that were unpacked with it.
wrap() {
  local wrapper=$prefix/bin/${1##*/} folder
  folder=lib/$(uname -m)-linux-gnu
  printf '#!/bin/bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$prefix/debian/usr/$folder:$prefix/debian/$folder" "$1" >"$wrapper"
  chmod +x "$wrapper"
}

if [[ $1 != containerd ]]; then
  for path in "$prefix"/debian/usr/bin/*; do wrap "$path"; done
  exit
fi

find_program() { find "$prefix/debian" -type f -path "*bin/$1" -print -quit | grep .; }

for program in containerd containerd-shim-runc-v2 ctr busybox; do
  path=$(find_program "$program")
  ln -s "$path" "$prefix/bin/$program"
done
ln -s "$prefix/debian/usr/lib/cni" "$prefix/bin/cni"
for program in ip nft runc tc; do
  path=$(find_program "$program")
  wrap "$path"
done
