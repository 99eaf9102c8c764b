#!/bin/bash
# Says what this machine lacks for running kubelets, and fails if it lacks anything. Changes nothing.
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/namespaces.sh"

((EUID == 0)) || die "it needs root, to give each node its namespaces"
for program in apt-get unshare nsenter findmnt ldd strip; do
  command -v "$program" >/dev/null || die "it needs $program, as on Debian with util-linux and binutils"
done
"${UNSHARE[@]}" true 2>/dev/null || die "it needs the right to create namespaces, which an unprivileged container lacks"
[[ -w $(own_cgroup) ]] || die "it needs a writable cgroup2 file system"
printf '5.14\n%s\n' "$(uname -r)" | sort --check=quiet --version-sort || die "it needs Linux 5.14 or later"
[[ -d /proc/sys/net/bridge ]] || die "it needs a kernel module: run 'modprobe br_netfilter'"
