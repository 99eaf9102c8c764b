#!/bin/bash
# run.sh DIST: compares the plugin's callbacks with the floor's, while an agent reads. docs/plugin.md has the method.
set -euo pipefail
dist=$(realpath "$1")
cd "$(dirname "$0")"

work=$(mktemp --directory)
NCCL_SCOPE_DIR=$(mktemp --directory --tmpdir=/dev/shm)
export NCCL_SCOPE_DIR
"$dist/ncclscope" agent serve --dir "$NCCL_SCOPE_DIR" --listen 127.0.0.1:0 2>"$work/log" &
agent=$!
trap 'kill "$agent"; rm -r "$work" "$NCCL_SCOPE_DIR"' EXIT
cc -O2 -Wall -shared -fPIC floor.c -o "$work/floor.so"
cc -O2 -Wall -pthread bench.c -ldl -o "$work/bench"

echo "| Threads | Offers a send | Floor, ns an operation | Plugin | Ratio | Floor, p99.9 ns a callback | Plugin |"
echo "| --- | --- | --- | --- | --- | --- | --- |"
for threads in 1 8; do
  for offers in 1 50; do
    "$work/bench" "$work/floor.so" "$dist/libnccl-profiler-scope.so" "$threads" "$offers"
  done
done

exec 3<>"/dev/tcp/127.0.0.1/$(grep --only-matching --perl-regexp 'listening on 127.0.0.1:\K\d+' "$work/log")"
env printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
metrics=$(grep -E '^ncclscope_(operations|lost_records)_total' <&3)
printf '\nThe agent has:\n%s\n' "$metrics"
grep --quiet 'lost_records_total 0$' <<<"$metrics"
