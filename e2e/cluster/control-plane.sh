# shellcheck shell=bash
# The credentials, etcd and API server, which are the same with nodes and without.

# write_credentials SERVER ALT_NAMES: one CA and one certificate, which every part uses as server and as admin.
write_credentials() (
  cd "$STATE" || exit
  exec 2>log/openssl.log
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  "${new[@]}" -subj /CN=ncclscope-e2e -keyout ca.key -out ca.crt
  "${new[@]}" -subj /O=system:masters/CN=admin -keyout admin.key -out admin.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth -addext "subjectAltName=$2"
  openssl ecparam -name prime256v1 -genkey -noout -out service-accounts.key
  install -m 600 /dev/stdin kubeconfig <<END
apiVersion: v1
kind: Config
current-context: local
clusters: [{name: local, cluster: {server: "https://$1", certificate-authority: "$STATE/ca.crt"}}]
users: [{name: admin, user: {client-certificate: "$STATE/admin.crt", client-key: "$STATE/admin.key"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
END
)

# start_etcd DATA_DIR. It asks for no credentials, so it listens only on sockets in the private folder. It wants them
# named like hosts.
start_etcd() {
  start etcd env -C "$STATE" etcd --data-dir "$1" --unsafe-no-fsync \
    --listen-client-urls unix://etcd:0 --advertise-client-urls unix://etcd:0 --listen-peer-urls unix://peer:0
  await etcd test -S "$STATE/etcd:0"
}

# start_api_server FLAG...: returns once it is ready, with its process id in $!.
start_api_server() {
  start kube-apiserver env -C "$STATE" kube-apiserver --etcd-servers=unix://etcd:0 \
    --tls-cert-file=admin.crt --tls-private-key-file=admin.key --client-ca-file=ca.crt \
    --service-account-key-file=service-accounts.key --service-account-signing-key-file=service-accounts.key \
    --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --allow-privileged "$@"
  await "the API server" is_ready_or_dead $!
  [[ -d /proc/$! ]] || die "kube-apiserver ended: $(tail -n 1 "$STATE/log/kube-apiserver.log")"
}

is_ready_or_dead() { [[ ! -d /proc/$1 ]] || kubectl get --raw /readyz; }
