#!/bin/bash
# slurm.sh LOGS NODES: keeps a Slurm cluster of node0, node1 and so on, with no route out. Needs root.
# $STATE/pid is then a process whose namespaces are those of a login node.
HERE=$(dirname "$0")
source "$HERE/common.sh"

become_keeper kill_daemons "$1"
start control unshare --net --mount --pid --uts --ipc --fork --kill-child "$HERE/slurm-control.sh" "$2"
await "Slurm's nodes" test -e "$STATE/pid"
serve_until_released
