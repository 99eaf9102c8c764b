#!/bin/bash
# Says what this machine lacks for running Slurm, and fails if it lacks anything. Changes nothing.
source "$(dirname "$0")/common.sh"

((EUID == 0)) || die "it needs root, to give each node its namespaces"
for program in apt-get unshare nsenter setpriv; do
  command -v "$program" >/dev/null || die "it needs $program, as on Debian with util-linux"
done
unshare --net --mount --pid --uts --ipc --fork mount -n -t overlay -o lowerdir=/usr/sbin:/usr/bin overlay /usr/bin 2>/dev/null ||
  die "it needs overlayfs and the right to create namespaces, which an unprivileged container lacks"
