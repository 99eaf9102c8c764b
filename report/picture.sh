#!/bin/bash
# Remakes docs/report.png, after `make debug`: the top of the page of a recorded job, replayed in real time.
set -euo pipefail
cd "$(dirname "$0")/.."

built=${CARGO_TARGET_DIR:-target}/debug
browser=$(e2e/tools/fetch.sh browser)/chromium
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$built/ncclscope" run --job ddp-recovers --slow-for 3s --report "$scratch/job.html" -- \
  "$built/replay" e2e/recordings/ddp-recovers >/dev/null
"$browser" --headless --no-sandbox --user-data-dir="$scratch/profile" --host-resolver-rules='MAP * ~NOTFOUND' \
  --hide-scrollbars --disable-lcd-text --window-size=1240,1420 --virtual-time-budget=2000 \
  --screenshot=docs/report.png "file://$scratch/job.html"
