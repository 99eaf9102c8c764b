# shellcheck shell=bash
# What the scripts here share. $STATE is a new folder that holds all of one server's or cluster's files.
#
# The scripts that tests start are keepers: each creates $STATE/ready once it serves, and takes everything down when
# its standard input closes. So nothing is left behind, even by an owner that was killed.
set -euo pipefail

die() { echo "$*" >&2; exit 1; }

# start NAME COMMAND...: runs a daemon, with its output in the log folder.
start() { "${@:2}" </dev/null >>"$STATE/log/$1.log" 2>&1 & }

kill_daemons() {
  local daemons
  mapfile -t daemons < <(jobs -p)
  kill -KILL "${daemons[@]}"
  wait
} 2>/dev/null

# await WHAT COMMAND...: retries for up to two minutes, but not once a part has failed.
await() {
  local deadline=$((SECONDS + 120))
  until "${@:2}" </dev/null >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || [[ -e $STATE/failed ]]; then die "gave up waiting for $1"; fi
    if [[ -v stop_daemons ]] && read -rt 0; then exit; fi # a keeper, released before it was ready
    sleep 0.2
  done
}

# become_keeper STOP LOGS: on any exit, runs STOP, moves the logs to LOGS and deletes the state.
become_keeper() {
  stop_daemons=$1 kept_logs=$2
  trap take_down EXIT
  trap exit HUP INT TERM PIPE
  mkdir "$STATE/log"
}

take_down() {
  trap '' HUP INT TERM PIPE
  set +e
  "$stop_daemons"
  keep_logs 2>/dev/null # the checkout may be read-only
  rm -rf --one-file-system "$STATE"
}

# They go to the owner of the build folder, who after a run under sudo could not otherwise clean it.
keep_logs() {
  local all_logs=${kept_logs%/*}
  rm -rf "$kept_logs" && mkdir -p "$kept_logs" && mv "$STATE"/log/* "$kept_logs" &&
    chown -hR --reference="${all_logs%/*}" "$all_logs"
}

serve_until_released() {
  touch "$STATE/ready"
  while read -r _; do :; done
}
