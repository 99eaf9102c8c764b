"""Checks that real jobs get the right finding with default settings: faults.py NCCLSCOPE REPORT_FOLDER [CASE...]

Each case is a job under torchrun and `ncclscope run`, with all its ranks on one GPU. A group's cases run side by side.
Those that stop take turns on the GPU, since under MPS one rank's death would end all. Needs PyTorch, and for the
healthy jobs Transformers, Lightning and JAX. The cases within one node run only if NODE_NCCL names a libnccl of 2.30,
the first whose ranks can share a GPU. `many-communicators` also needs a /dev/shm of 1 GiB.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from fabric import shared_gpu

MAX_SECONDS = 200
# Under MPS, hung jobs are ended together, and after the others.
SECONDS_OF_NODE_STOPS = 145
# For a finding's evidence to come, before a job that will never end is ended.
SECONDS_AFTER_A_HANG = 3


class Case(NamedTuple):
    name: str
    # The one finding's kind, and its rank if it has one.
    expected: str = ""
    # Somewhere in that finding, or with none in the notes.
    words: str = ""
    ranks: int = 3
    script: str = "faulty_job.py"


STOPS = [
    Case("stuck-loader", "Hang 1", "wait_for_storage"),
    Case("first-barrier", "Hang 1", "never entered"),
    Case("extra-all-reduce", "Hang 1", "(4 bytes) instead"),
    Case("new-communicator", "Hang 1", "wait_for_storage"),
    Case("both-send", "Hang", "Send", ranks=2),
    Case("no-root", "Hang", "Every rank is in it"),
    Case("SIGSTOP", "Hang 1", "is stopped"),
    Case("watchdog", "Hang 1", "died while it waited"),
    Case("checkpoint", words="as for a checkpoint", ranks=2),
    Case("evaluation", words="at work outside NCCL", ranks=2),
    Case("SIGKILL", "Crash 1"),
    Case("SIGSEGV", "Crash 1"),
    Case("exception", "Crash 1", "status 1"),
    Case("gpu-error", "Crash 1", "Xid"),
    Case("cancelled"),
]
SLOWDOWNS = [
    Case("all-stuck", "Hang", "go_wrong", ranks=2),
    Case("all-slow", "Slowdown", "outside NCCL, on most ranks", ranks=2),
    Case("in-turn", "Slowdown", "late in turn", ranks=4),
    Case("slow-disk", "Straggler 1", "waits for the disk", ranks=2),
    Case("busy-cpu", "Straggler 1", "waits for a CPU", ranks=2),
    Case("idle-server", ranks=2),
]
# Loopback is only as fast as the CPUs are free, so these run apart from jobs that hog them.
HEALTHY = [Case(name, ranks=2, script="healthy_job.py") for name in ("trainer", "lightning", "jax")]
# It keeps the GPU busy, which would slow the others.
ALONE = [Case("larger-batch", words="while the GPUs stayed busy", ranks=2)]
# With a GPU to themselves, since a hang among graphs is told by its being busy while its memory is not.
NODE_STOPS = [
    Case("graph-server-hang", "Hang 1", "wait_for_a_lock", 2, "node_job.py"),
    Case("eager-server-hang", "Hang 1", "wait_for_a_lock", 2, "node_job.py"),
    Case("broadcast-hang", "Hang 1", "wait in Broadcast", 3, "node_job.py"),
    Case("idle-graph-server", "", "CUDA graphs", 2, "node_job.py"),
    Case("idle-eager-server", "", "so many small operations", 2, "node_job.py"),
]
NODE_AT_WORK = [
    Case("node-straggler", "Straggler 1", "late in each step", 3, "node_job.py"),
    Case("node-training", "", "", 3, "node_job.py"),
    Case("busy-graph-server", "", "CUDA graphs", 2, "node_job.py"),
]
IN_SMALL_SHM = [Case("many-communicators", "", "/dev/shm", 8, "node_job.py")]


def profile(ncclscope: str, case: Case, report: Path) -> None:
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    job = [f"--nproc-per-node={case.ranks}", str(Path(__file__).with_name(case.script)), case.name]
    environment = os.environ | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    command = [ncclscope, "run", "--report", str(report), "--"]
    if case.script == "node_job.py":
        command += ["env", f"LD_PRELOAD={os.environ['NODE_NCCL']}"]
    seconds = SECONDS_OF_NODE_STOPS if case in NODE_STOPS else MAX_SECONDS
    log, ends_at = report.with_suffix(".log"), time.monotonic() + seconds
    with log.open("w") as output:
        run = subprocess.Popen([*command, *launch, *job], stdout=output, stderr=output, env=environment)
    while run.poll() is None and time.monotonic() < ends_at:
        time.sleep(1)
        if case in STOPS and "ncclscope: Hang" in log.read_text(errors="replace"):
            ends_at = min(ends_at, time.monotonic() + SECONDS_AFTER_A_HANG)
    run.terminate()
    run.wait()


def check(ncclscope: str, case: Case, reports: Path) -> bool:
    path = reports / f"{case.name}.json"
    profile(ncclscope, case, path)
    report: dict[str, Any] = json.loads(path.read_text())
    # Jobs that take turns on one GPU do slow each other.
    kinds = ("Hang", "Crash", "StalledLink") if case in STOPS + NODE_STOPS else None
    findings = [it for it in report["findings"] if kinds is None or it["kind"] in kinds]
    named = [f"{it['kind']} {it.get('at', {}).get('rank', '')}".strip() for it in findings]
    has_words = case.words in json.dumps(findings or report["notes"])
    has_run = report["ranks"] == case.ranks and (
        case in STOPS or "hang" in case.name or report["job"].get("exitStatus") == 0
    )
    is_right = has_run and has_words and named == [case.expected] * bool(case.expected)
    said = [it["message"] for it in findings] or report["notes"]
    print(f"{'right' if is_right else 'WRONG'}: {case.name}, {report['health']}, {named}: {said}", flush=True)
    return is_right


def main(ncclscope: str, reports: Path, names: list[str]) -> None:
    results = []
    in_one_node = [IN_SMALL_SHM] if shutil.disk_usage("/dev/shm").total <= 1 << 30 else [NODE_AT_WORK, NODE_STOPS]
    for group in [STOPS, SLOWDOWNS, HEALTHY, ALONE] + in_one_node * ("NODE_NCCL" in os.environ):
        cases = [case for case in group if not names or case.name in names]
        sharing = contextlib.nullcontext() if group is STOPS or not cases else shared_gpu()
        with sharing, ThreadPoolExecutor(len(group)) as pool:
            results += list(pool.map(lambda case: check(ncclscope, case, reports), cases))
    sys.exit(not all(results))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
