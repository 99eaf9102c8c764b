#!/bin/bash
# test.sh TIER...: runs the tiers of tests (pure, api, browser, slurm, cluster), after `make debug`, and sums them up.
#
# A tier that this machine cannot run is skipped loudly, and with CI set it fails. Every tier names the whole
# workspace, so that all share one build.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

cargo_test=(cargo test --locked --workspace --no-fail-fast)

# can_run TIER: if not, says why on standard error.
can_run() {
  case $1 in
    pure) ;;
    api) e2e/tools/fetch.sh api && e2e/tools/fetch.sh gitops && e2e/tools/fetch.sh stores && e2e/tools/fetch.sh grafana && e2e/tools/fetch.sh otlp ;;
    browser) e2e/tools/fetch.sh browser && e2e/tools/fetch.sh pdf && e2e/tools/fetch.sh stores ;;
    slurm) e2e/cluster/slurm-preflight.sh && e2e/tools/fetch.sh slurm ;;
    cluster) e2e/cluster/preflight.sh && e2e/tools/fetch.sh api && e2e/tools/fetch.sh cluster ;;
    *) echo "test.sh: the tiers are pure, api, browser, slurm and cluster, not '$1'" >&2 && exit 2 ;;
  esac >/dev/null
}

run() {
  case $1 in
    pure) "${cargo_test[@]}" && "${cargo_test[@]}" --test run --test sidecar && e2e/gpu/verbs/test.sh ;;
    # Most of these sleep.
    slurm) "${cargo_test[@]}" --test slurm -- --test-threads 16 ;;
    cluster)
      "${cargo_test[@]}" --test cluster --test fabric --test links --test pods --test probing --test readme &&
        "${CARGO_TARGET_DIR:-target}/debug/campaign" agent leader && make demo &&
        grep -q 'read_shard (' "${CARGO_TARGET_DIR:-target}/demo-hang.html"
      ;;
    *) "${cargo_test[@]}" --test "$1" ;;
  esac
}

complaints=$(mktemp)
trap 'rm -f "$complaints"' EXIT
trap 'exit 130' INT
summary=() status=0
for tier in "$@"; do
  printf '\n===== %s tests =====\n' "$tier"
  began=$SECONDS
  if ! can_run "$tier" 2>&1 | tee "$complaints" >&2; then
    summary+=("$tier: !!! NOT RUN !!! $(tail -n 1 "$complaints")")
    [[ ${CI:-false} =~ ^(false|0)$ ]] || status=1
  elif run "$tier"; then
    summary+=("$tier: passed in $((SECONDS - began)) s")
  else
    summary+=("$tier: FAILED")
    status=1
  fi
done
printf '\n===== summary =====\n'
printf '%s\n' "${summary[@]}"
exit "$status"
