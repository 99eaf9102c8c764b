#!/bin/bash
# node.sh N NODES: PID 1 of nodeN. Starts its containerd, kubelet and kube-proxy.
#
# They all share the host's kernel. Most of the settings here keep them from changing it.
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/namespaces.sh"

n=$1 nodes=$2
name=node$n
dir=$STATE/$name

mount_own_folders() {
  local setting
  mkdir -p "$dir/cni" "$STATE/log/$name"
  mount -t tmpfs tmpfs /var/lib # containerd's overlays work on tmpfs, but not on every disk
  mount --bind "$STATE/log/$name" /var/log
  # The kubelet insists on these host-wide values: show it plain files that hold them.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    install -D -m 444 /dev/stdin "/run/sysctl/${setting%=*}" <<<"${setting#*=}"
    mount --bind "/run/sysctl/${setting%=*}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared / # for mountPropagation; unshare has already cut the link to the host
}

join_network() {
  echo "$outer_pid" >"$dir/pid"
  await "a network link" ip link set eth0 up
  ip addr add "$(address_of "$n")/24" dev eth0
  route_pods "$nodes" "$n"
  ip route add "$SERVICES" dev eth0 # there is no default route, and DNAT needs some route first
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  echo 0 | tee /proc/sys/net/ipv4/conf/{all,eth0}/send_redirects >/dev/null
}

start_containerd() {
  ln -s "$(dirname "$(command -v containerd)")/cni" "$dir/cni-plugins"
  cat >"$dir/cni/10-pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$(pods_of "$n")"}}]}
END
  cat >"$dir/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # would create /opt/containerd on the host
grpc = {address = "$dir/containerd.sock"}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/busybox:local"
disable_cgroup = true         # the cluster's cgroups have no controllers
disable_apparmor = true       # profiles are host-wide
restrict_oom_score_adj = true # lowering a score needs CAP_SYS_RESOURCE
cni = {bin_dir = "$dir/cni-plugins", conf_dir = "$dir/cni"}
END
  start "$name/containerd" containerd --config "$dir/containerd.toml"
  await containerd test -S "$dir/containerd.sock"
}

start_kubelet() {
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
tlsCertFile: $STATE/admin.crt
tlsPrivateKeyFile: $STATE/admin.key
containerRuntimeEndpoint: unix://$dir/containerd.sock
clusterDNS: [$CONTROL_ADDRESS]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/flex
protectKernelDefaults: true # check sysctls, never write them
cgroupsPerQOS: false        # or kubepods appears in every hierarchy of the host
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"} # replaces all the defaults, which watch the host's disk
imageGCHighThresholdPercent: 100       # a deleted image cannot be pulled again
END
  start "$name/kubelet" kubelet --config="$dir/kubelet.yaml" --kubeconfig="$KUBECONFIG" --node-ip="$(address_of "$n")"
  await "$name to register" kubectl get node "$name"
}

isolate "$name"
mount_own_folders
join_network
start_containerd
start_kubelet
# Zeros keep kube-proxy away from the conntrack settings, some of which are host-wide.
start "$name/kube-proxy" kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --cluster-cidr="$PODS" \
  --oom-score-adj=0 --conntrack-max-per-core=0 --conntrack-tcp-timeout-{established,close-wait}=0
touch "$dir/registered"
sleep infinity # bash reaps orphans while it waits
