# shellcheck shell=bash
# The control plane and each node are a process tree in namespaces of their own, joined by a bridge that has no
# route out. Nodes are nested in the control plane's namespaces, so that all end with it.
# shellcheck disable=SC2034 # the scripts that source this use the variables

UNSHARE=(unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child)
CONTROL_ADDRESS=10.200.0.1
PODS=10.244.0.0/16
SERVICES=10.96.0.0/16

address_of() { echo "10.200.0.1$1"; }
pods_of() { echo "10.244.$1.0/24"; }

own_cgroup() { echo "$(findmnt --noheadings --first-only -t cgroup2 -o TARGET || echo /none)$(sed -n 's/^0:://p' /proc/self/cgroup)"; }

# isolate HOSTNAME: the first steps of PID 1 in new namespaces. Hides the host's kernel settings and cgroups, and
# leaves in $outer_pid this process's number in the parent namespace.
isolate() {
  (($$ == 1)) || die "$0 is for cluster.sh to run"
  trap 'touch "$STATE/failed"' EXIT
  read -r outer_pid _ </proc/self/stat     # /proc is still the parent namespace's
  mount -n -t tmpfs -o mode=755 tmpfs /run # first, because mount keeps notes in /run
  umount --lazy /sys /proc
  mount -t proc proc /proc
  mount --bind /proc/sys/net /proc/sys/net # these are per namespace, so they stay writable
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  mount -t sysfs -o ro sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup # rooted at this cgroup namespace
  busybox hostname "$1"
  ip link set lo up
}

# route_pods NODES [EXCEPT]: a route to each node's pods.
route_pods() {
  local n
  for ((n = 0; n < $1; n++)); do
    [[ $n == "${2:-}" ]] || ip route add "$(pods_of "$n")" via "$(address_of "$n")"
  done
}
