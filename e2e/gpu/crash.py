"""Checks that real crashes name their rank, and accuse no link: crash.py NCCLSCOPE [REPORT_FOLDER]

Each case is a four-node PyTorch job under `ncclscope run` with its default settings. Something happens to one rank,
and some time later the launcher ends the rest. A link that is really cut is the control, and must be named.
Cases run side by side, without MPS, under which one rank's death ends all. Needs root, iproute2 and PyTorch.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fabric import fabric

NODES = 4
MAX_PARALLEL_CASES = 4
HEALTHY_SECONDS = 4


class Case(NamedTuple):
    fault: str
    rank: int
    seconds_until_all_end: int
    # Each finding's kind and nodes.
    expected: tuple[str, ...] = ()


CASES = [
    Case("SIGKILL", 2, 70, ("Crash node2",)),
    Case("SIGSTOP", 1, 70, ("Hang node1",)),
    # A rank that revokes or aborts exits with status 1.
    Case("revoke", 2, 70, ("Crash node2",)),
    *(Case("SIGKILL", 2, seconds, ("Crash node2",)) for seconds in (15, 17, 19, 21, 24, 27, 30)),
    Case("SIGKILL", 1, 20, ("Crash node1",)),
    Case("SIGSEGV", 3, 20, ("Crash node3",)),
    Case("SIGABRT", 2, 20, ("Crash node2",)),
    Case("SIGSTOP", 3, 20),
    Case("abort", 2, 20, ("Crash node2",)),
    Case("cut", 1, 20, ("StalledLink node1 node2",)),
    Case("none", 0, 15),
]


def job(case: Case) -> None:
    """The command that is profiled."""
    with fabric(NODES) as nodes, tempfile.TemporaryDirectory() as work:
        ready = Path(work) / "ready"
        train = [sys.executable, str(Path(__file__).with_name("train.py")), "300", str(ready)]
        # Otherwise PyTorch ends a rank that meets an error, and a case shows only what a launcher's wait would.
        patient = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"} if case.seconds_until_all_end > 60 else {}
        ranks = [
            subprocess.Popen(nodes.enter(rank) + train, env=os.environ | nodes.environment(rank, NODES) | patient)
            for rank in range(NODES)
        ]
        while not ready.exists() and all(rank.poll() is None for rank in ranks):
            time.sleep(0.05)
        time.sleep(HEALTHY_SECONDS)
        was_running = all(rank.poll() is None for rank in ranks)
        match case.fault:
            case "cut":
                nodes.cut_link(case.rank, case.rank + 1)
            case "abort" | "revoke":
                ready.with_name(f"{case.fault}-{case.rank}").touch()
            case name if name.startswith("SIG"):
                ranks[case.rank].send_signal(signal.Signals[name])
        time.sleep(case.seconds_until_all_end)
        print("statuses before the launcher's kill:", [rank.poll() for rank in ranks], flush=True)
        for rank in ranks:
            rank.kill()
        for rank in ranks:
            rank.wait()
    sys.exit(not was_running)


def check(ncclscope: str, number: int, reports: Path) -> bool:
    case, path = CASES[number], reports / f"crash-{number}.json"
    command = [ncclscope, "run", "--report", str(path), "--", sys.executable, __file__, "--job", str(number)]
    with path.with_suffix(".log").open("w") as log:
        status = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    report = json.loads(path.read_text())
    # Jobs that take turns on one GPU do straggle.
    findings = [finding for finding in report["findings"] if finding["kind"] not in ("Straggler", "Slowdown")]
    named = tuple(
        " ".join([f["kind"], *(f[end]["node"] for end in ("from", "to", "at") if end in f)]) for f in findings
    )
    is_right = (status, report["ranks"], named) == (0, NODES, case.expected)
    print(f"{'right' if is_right else 'WRONG'}: {case}, status {status}, {report['ranks']} ranks, {named}", flush=True)
    return is_right


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--job", number]:
            job(CASES[int(number)])
        case [ncclscope, *folder] if len(folder) <= 1:
            with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(MAX_PARALLEL_CASES) as pool:
                reports = Path(*folder or [scratch])
                results = list(pool.map(lambda number: check(ncclscope, number, reports), range(len(CASES))))
            sys.exit(not all(results))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
