#!/bin/bash
# control.sh NODES: PID 1 of the control plane. Starts its daemons, then the nodes, and then obeys $STATE/orders.
HERE=$(dirname "$0")
source "$HERE/common.sh"
source "$HERE/control-plane.sh"
source "$HERE/namespaces.sh"

nodes=$1

isolate control
ln -s "/proc/$outer_pid/ns/net" "$STATE/network"
ip link add bridge0 address 02:00:00:00:00:01 up type bridge # or its address changes as nodes join
ip addr add "$CONTROL_ADDRESS/24" dev bridge0
route_pods "$nodes"
ip route add "$SERVICES" via "$(address_of 0)" # node0's kube-proxy serves the control plane too

serve_api() {
  start_api_server --advertise-address="$CONTROL_ADDRESS" --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key --kubelet-certificate-authority=ca.crt
  api_server=$!
}

mkfifo "$STATE/orders"
start_etcd /run/etcd
serve_api
alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
start kube-controller-manager kube-controller-manager "${alone[@]}" --root-ca-file="$STATE/ca.crt" \
  --service-account-private-key-file="$STATE/service-accounts.key" --flex-volume-plugin-dir=/run/flex
start kube-scheduler kube-scheduler "${alone[@]}"

cat >"$STATE/Corefile" <<END
.:53 {
  bind $CONTROL_ADDRESS
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG local
  }
}
END
start coredns coredns -conf "$STATE/Corefile"

for ((n = 0; n < nodes; n++)); do
  mkdir "/sys/fs/cgroup/node$n"
  (echo 0 >"/sys/fs/cgroup/node$n/cgroup.procs" && start "node$n" "${UNSHARE[@]}" "$HERE/node.sh" "$n" "$nodes")
  await "node$n's namespaces" test -s "$STATE/node$n/pid"
  ip link add "node$n" master bridge0 up type veth peer name eth0 netns "$(<"$STATE/node$n/pid")"
done

# Bash reaps orphans while it waits.
while read -r order; do
  case $order in
    kill-api-server) kill -KILL "$api_server" ;;
    start-api-server) serve_api ;;
  esac
done <>"$STATE/orders"
