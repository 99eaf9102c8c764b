#!/bin/bash
# api-server.sh LOGS PORT: keeps a kube-apiserver and its etcd on loopback. Needs no root.
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/control-plane.sh"

become_keeper kill_daemons "$1"
write_credentials "127.0.0.1:$2" IP:127.0.0.1
start_etcd "$STATE/etcd"
# No controller makes each namespace's default service account, so pods must be admitted without one.
start_api_server --bind-address=127.0.0.1 --secure-port="$2" --advertise-address=127.0.0.1 \
  --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount
await "the default namespace" kubectl get namespace default
serve_until_released
