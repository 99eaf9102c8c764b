#!/bin/bash
# bench.sh PART...: measures again what docs/development.md lists under each name, after `make build debug`.
#
# Every part runs, even after one has missed its goal. A seed here is the one that the docs give.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

target=${CARGO_TARGET_DIR:-target}

# shown TEST NAME: a test that prints what it measured.
shown() { cargo test --locked --quiet --workspace --test "$1" -- --nocapture "${2:-}"; }

# optimized PROGRAM ARGUMENT...: for one whose own speed counts. Naming ncclscope shares its build of the dependencies.
optimized() {
  cargo build --locked --release --package ncclscope --package ncclscope-e2e --package ncclscope-sim \
    --bin "$1" && "$target/release/$1" "${@:2}"
}

run() {
  case $1 in
    plugin) wc --bytes dist/*.so && shown plugin footprint && plugin/bench/run.sh dist ;;
    recordings) "$target/debug/score" --seeds 1 e2e/recordings/*/ ;;
    faults) "$target/debug/sim" faults --cases 1000 --seed 970000 ;;
    flapping) "$target/debug/sim" faults --set flapping --cases 100 --seed 930000 ;;
    large) "$target/debug/sim" faults --set large --cases 60 --seed 830000 ;;
    healthy) "$target/debug/sim" healthy --hours 100 --seed 960000 ;;
    smallest) "$target/debug/sim" smallest --jobs 10 ;;
    scale | saturated) optimized sim "$1" ;;
    collector) optimized collector-bench dist/ncclscope ;;
    webhook | operator) optimized "$1-bench" ;;
    metrics) shown recordings && shown api sweep ;;
    report) shown browser the_page && shown segments ;;
    probe) python3 e2e/probe/accuracy.py dist/ncclscope ;;
    *) echo "bench.sh: there is no part '$1': docs/development.md lists them" >&2 && exit 2 ;;
  esac
}

missed=()
for part in "$@"; do
  printf '\n===== %s =====\n' "$part"
  run "$part" || missed+=("$part")
done
((${#missed[@]} == 0)) || { printf '\nThese missed a goal or could not run: %s\n' "${missed[*]}" && exit 1; }
