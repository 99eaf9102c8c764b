#!/bin/bash
# Installs a set of programs in the user's cache, unless it is there already, and prints its bin folder.
#
#   fetch.sh api       Kubernetes, etcd and Helm
#   fetch.sh cluster   what nodes need besides, and Prometheus
#   fetch.sh slurm     Slurm, MUNGE, and the launchers of Open MPI and MPICH
#   fetch.sh gitops    Kustomize and Lua, to try the examples
#   fetch.sh stores    Prometheus with promtool, VictoriaMetrics and node_exporter, to run on loopback
#   fetch.sh alerts    Alertmanager
#   fetch.sh grafana   Grafana's schema, which is in TypeScript, and its compiler
#   fetch.sh otlp      Python with OpenTelemetry's classes, to decode what is pushed
#   fetch.sh browser   Chromium and its driver: the system's if it has both
#   fetch.sh pdf       Poppler, to read what Chromium has printed
#   fetch.sh lint      the linters for shell, Python and workflows
#   fetch.sh glibc     glibc 2.17 and an unwinder built for it, to link the plugin and the binary against
#   fetch.sh helm      Helm alone, to package the chart
#   fetch.sh registry  skopeo and a registry, to try pushing the image
#
# A set's folder is named after its recipe, and counts only once it is marked complete. So an interrupted run is
# redone, a second run waits for the first, and checkouts that want different versions can share the cache.
set -euo pipefail

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/ncclscope
HELM=kubernetes-helm=4.2
RATTLER=py-rattler==0.26.0

die() { echo "fetch.sh: $*" >&2; exit 1; }

conda=() debian=() npm=()
case ${1:-} in
  api) conda=(kubernetes-{server,node,client}"=1.34.3" "$HELM" etcd=3.4 openssl=3) ;;
  cluster)
    conda=(coredns=1.8 prometheus=2.34 jq=1)
    debian=(containerd runc containernetworking-plugins busybox-static nftables iproute2)
    ;;
  slurm) debian=(slurmctld slurmd slurm-client munge openmpi-bin mpich iproute2 jq python3) ;;
  gitops) conda=(kustomize=5.8 lua=5.1) ;;
  stores) debian=(prometheus victoria-metrics prometheus-node-exporter) ;;
  alerts) debian=(prometheus-alertmanager) ;;
  grafana) conda=(nodejs=22) npm=(@grafana/schema@13.2.3 typescript@5.9) ;;
  otlp) conda=(python=3.12 opentelemetry-proto=1) ;;
  browser)
    if command -v chromium >/dev/null && driver=$(command -v chromedriver); then dirname "$driver" && exit; fi
    debian=(chromium chromium-common chromium-driver fonts-liberation)
    ;;
  pdf) debian=(poppler-utils) ;;
  lint) conda=(shellcheck=0.11 ruff=0.16 mypy=2 actionlint=1) ;;
  helm) conda=("$HELM") ;;
  registry) debian=(skopeo docker-registry) ;;
  glibc)
    platform=linux-$(uname -m | sed s/x86_64/64/)
    conda=("sysroot_$platform=2.17" "libgcc-devel_$platform=14")
    ;;
  *) die "usage: fetch.sh api|cluster|slurm|gitops|stores|alerts|grafana|otlp|browser|pdf|lint|glibc|helm|registry" ;;
esac

# create_with_rattler PREFIX SPEC...: for a machine with no conda client, borrows one from PyPI.
create_with_rattler() {
  local python=python3
  command -v python3 >/dev/null || die "install micromamba, mamba, conda or Python 3 with pip, and try again"
  if ! python3 -m pip --version >/dev/null 2>&1; then
    python3 -m venv "$scratch/venv" || die "Python has no pip: install python3-pip or micromamba, and try again"
    python=$scratch/venv/bin/python
  fi
  PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --no-cache-dir --target "$scratch/python" "$RATTLER"
  PYTHONPATH=$scratch/python RATTLER_CACHE_DIR=$scratch/rattler "$python" "$HERE/conda_create.py" "$@"
}

# create PREFIX SPEC...: a conda environment, from conda-forge alone.
create() {
  local client
  for client in micromamba mamba conda; do
    command -v "$client" >/dev/null || continue
    CONDA_PKGS_DIRS=$scratch/packages "$client" create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
    return
  done
  create_with_rattler "$@"
}

[[ $(uname -s) == Linux ]] || die "the tests and the demo need Linux"
recipe="$(uname -m) ${conda[*]} ${debian[*]}"
recipe+=${npm[*]}
((${#debian[@]} == 0)) || recipe+=$(<"$HERE/unpack-debian.sh")
dir=$CACHE/$1-$(sha256sum <<<"$recipe" | cut -c-8)
scratch=$dir.scratch
if [[ ! -e $dir/complete ]]; then
  mkdir -p "$CACHE"
  exec 9>"$dir.lock"
  flock --nonblock 9 || { echo "Waiting for another run to install $dir" >&2 && flock 9; }
fi
if [[ ! -e $dir/complete ]]; then
  echo Installing "${conda[@]}" "${debian[@]}" "${npm[@]}" in "$dir" >&2
  rm -rf "$dir" "$scratch"
  mkdir "$scratch"
  trap 'rm -rf "$scratch"' EXIT
  if ((${#conda[@]} == 0)); then mkdir -p "$dir/bin"; else create "$dir" "${conda[@]}" >&2; fi
  ((${#npm[@]} == 0)) || PATH=$dir/bin:$PATH npm install --global --prefix "$dir" --cache "$scratch/npm" \
    --ignore-scripts --no-audit --no-fund "${npm[@]}" >&2
  ((${#debian[@]} == 0)) || "$HERE/unpack-debian.sh" "$dir" "$scratch" "${debian[@]}" >&2
  [[ $1 != browser ]] || "$HERE/wrap-chromium.sh" "$dir" >&2
  touch "$dir/complete"
fi
echo "$dir/bin"
