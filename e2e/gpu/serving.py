"""Checks that an idle server gets no finding with default settings: serving.py NCCLSCOPE REPORT_FOLDER [CASE...]

Each case is a tensor-parallel server in the manner of vLLM on Ray. A daemon that has left its parent starts the
workers, which replay CUDA graphs, and twice no request comes for longer than a Hang takes. In `waiting-in-nccl`, a
worker waits for the next request in a broadcast. `stuck-worker` is the control, and must be named. The cases run side
by side on one GPU, for about four minutes. Needs PyTorch, and for `one-node` a libnccl of 2.30 or later in NODE_NCCL.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Listener
from pathlib import Path

from fabric import shared_gpu

RANKS = 2
# Each with its findings' kinds and ranks.
CASES = {"two-nodes": [], "waiting-in-nccl": [], "one-node": [], "stuck-worker": ["Hang 1"]}
# Seconds of requests, the mean pause between two, and the idle seconds that follow. A slower load is no Slowdown.
LOADS = [(10, 0.02, 100), (25, 0.5, 70), (5, 0.02, 0)]
MAX_TOKENS, MAX_SECONDS = 40, 420


def daemon(folder: str) -> None:
    """Runs the commands that it is sent, and tells of the first to fail or else that all have ended."""
    with Client(f"{folder}/daemon") as front:
        workers = [subprocess.Popen(command) for command in front.recv()]
        # The front says nothing more, so its connection is readable only once it has gone.
        while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
            if front.poll(0.1):
                break
        for worker in workers:
            worker.kill()
        front.send(statuses)


def send_requests(case: str, listener: Listener) -> None:
    by_rank = {worker.recv(): worker for worker in [listener.accept() for _ in range(RANKS)]}
    told, dice = [by_rank[0]] if case == "waiting-in-nccl" else by_rank.values(), random.Random(0)
    for busy_seconds, mean_pause, idle_seconds in LOADS:
        ends_at = time.monotonic() + busy_seconds
        while time.monotonic() < ends_at:
            tokens = dice.randint(1, MAX_TOKENS)
            for worker in told:
                worker.send(tokens)
            by_rank[0].recv()
            time.sleep(dice.expovariate(1 / mean_pause))
        time.sleep(0 if case == "stuck-worker" else idle_seconds)
    for worker in told:
        worker.send(0)


def front(case: str) -> None:
    """The command that is profiled."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Listener(f"{folder}/daemon") as for_daemon,
        Listener(f"{folder}/front", backlog=RANKS) as for_workers,
    ):
        subprocess.run(["setsid", "--fork", sys.executable, __file__, "--daemon", folder], check=True)
        preload = ["env", f"LD_PRELOAD={os.environ['NODE_NCCL']}"] if case == "one-node" else []
        worker = [*preload, sys.executable, str(Path(__file__).with_name("serving_worker.py")), case]
        connection = for_daemon.accept()
        connection.send([[*worker, str(rank), str(RANKS), folder] for rank in range(RANKS)])
        threading.Thread(target=send_requests, args=[case, for_workers], daemon=True).start()
        statuses = connection.recv()
    sys.exit(0 if statuses == [0] * RANKS else f"the workers' statuses were {statuses}")


def check(ncclscope: str, case: str, reports: Path) -> bool:
    path = reports / f"{case}.json"
    command = [ncclscope, "run", "--report", str(path), "--", "timeout", str(MAX_SECONDS)]
    environment = os.environ | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    with path.with_suffix(".log").open("w") as log:
        command += [sys.executable, __file__, "--front", case]
        status = subprocess.run(command, stdout=log, stderr=log, env=environment, check=False).returncode
    report = json.loads(path.read_text())
    named = [f"{it['kind']} {it.get('at', {}).get('rank', '')}".strip() for it in report["findings"]]
    is_right = (status, report["ranks"], named) == (0, RANKS, CASES[case])
    said = [it["message"] for it in report["findings"]] or report["notes"]
    print(
        f"{'right' if is_right else 'WRONG'}: {case}, status {status}, {report['health']}, {named}: {said}", flush=True
    )
    return is_right


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--daemon", folder]:
            daemon(folder)
        case ["--front", case]:
            front(case)
        case [ncclscope, folder, *names] if set(names) <= set(CASES):
            cases = names or list(CASES)
            if "one-node" in cases and "NODE_NCCL" not in os.environ:
                print("NOT RUN: one-node: it needs NODE_NCCL")
                cases.remove("one-node")
            Path(folder).mkdir(parents=True, exist_ok=True)
            with shared_gpu(), ThreadPoolExecutor(len(CASES)) as pool:
                results = list(pool.map(lambda case: check(ncclscope, case, Path(folder)), cases))
            sys.exit(not (results and all(results)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
