#!/bin/bash
# cluster.sh LOGS NODES: keeps a Kubernetes cluster of node0, node1 and so on, with no Docker and no route out.
# Each node claims one nvidia.com/gpu, with no device behind it. Needs what preflight.sh checks.
HERE=$(dirname "$0")
source "$HERE/common.sh"
source "$HERE/control-plane.sh"
source "$HERE/namespaces.sh"

nodes=$2

# Mounts and networks go with the last process in their namespaces.
stop() {
  [[ -v cgroup ]] || return
  kill_daemons # which may not have joined the cgroup yet
  echo 1 >"$cgroup/cgroup.kill"
  for _ in {1..300}; do
    grep -q 'populated 1' "$cgroup/cgroup.events" || break
    sleep 0.1
  done
  find "$cgroup" -depth -type d -delete
}

inside() { nsenter --net="$STATE/network" "$@"; }

# The pause image, which holds each pod's namespaces, is busybox.
load_busybox() {
  local root=$STATE/busybox applet
  install -D "$(command -v busybox)" "$root/bin/busybox"
  for applet in $(busybox --list); do [[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"; done
  "$HERE/image.sh" busybox:local "$root" 65532 sh -c 'sleep inf; exit' # the shell stays, to reap orphans
}

is_ready() {
  local taints
  taints=$(inside kubectl get nodes --output 'jsonpath={..taints}') && [[ -z $taints ]] &&
    inside kubectl get serviceaccount default &&
    inside kubectl --server=https://10.96.0.1 --request-timeout=1s get --raw /readyz
}

become_keeper stop "$1"
[[ $nodes == [1-9] ]] || die "a cluster has 1 to 9 nodes, not $nodes"
for path in "$(command -v kubelet)" "$HERE"; do
  [[ ! $(realpath "$path") =~ ^/(run|var/lib|var/log)/ ]] ||
    die "nodes hide /run, /var/lib and /var/log, so they cannot see $path: move the checkout, or set XDG_CACHE_HOME"
done

names=DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local,IP:10.96.0.1,IP:$CONTROL_ADDRESS
for ((n = 0; n < nodes; n++)); do names+=,IP:$(address_of "$n"); done
write_credentials "$CONTROL_ADDRESS:6443" "$names"

cgroup=$(mktemp -d "$(own_cgroup)/ncclscope.XXXXXX")
(echo 0 >"$cgroup/cgroup.procs" && exec "${UNSHARE[@]}" "$HERE/control.sh" "$nodes") </dev/null >"$STATE/log/control.log" 2>&1 &
for ((n = 0; n < nodes; n++)); do await "node$n to register" test -e "$STATE/node$n/registered"; done

load_busybox
gpus='{"nvidia.com/gpu": 1}'
for ((n = 0; n < nodes; n++)); do
  inside kubectl patch node "node$n" --subresource=status --patch "{\"status\": {\"capacity\": $gpus, \"allocatable\": $gpus}}" >/dev/null
done
await "the nodes to be ready" is_ready
serve_until_released
