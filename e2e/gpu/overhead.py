"""Runs two ranks of real NCCL on one GPU, with an agent reading. They pass for two nodes, and talk over loopback.

`check` loads the plugin in each libnccl, and compares what the agent exports with what was run.
`latency` and `training` alternate runs with and without the plugin, and print the difference and its noise.
"""

import argparse
import contextlib
import json
import math
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from all_reduce import BATCH
from fabric import shared_gpu

HERE = Path(__file__).parent
VARIANTS = {
    "no plugin": {"NCCL_PROFILER_PLUGIN": "none"},
    "links": {},
    "operations": {"NCCL_SCOPE_DETAIL": "operations"},
    "links, no kernel events": {"NCCL_PROFILE_EVENT_MASK": "30"},
}
ONE_NODE = {"NCCL_HOSTID": "node0", "NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_NCHANNELS": "2"}
LONGEST_RUN_SECONDS = 40

# A rank's script and arguments, from its number and the file through which the ranks meet.
Job = Callable[[str, str], list[str]]


@dataclass(frozen=True)
class Agent:
    plugin: Path
    journals: Path
    port: int

    def total(self, metric: str) -> float:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            lines = page.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"ncclscope_{metric}"))

    def run(self, job: Job, variables: dict[str, str]) -> tuple[dict[str, float], str]:
        """Rank 0's figures, and what NCCL logged there."""
        cores = sorted(os.sched_getaffinity(0))
        with tempfile.TemporaryDirectory() as work, contextlib.ExitStack() as cleanup:
            ranks = []
            for rank in range(2):
                own = {
                    "NCCL_PROFILER_PLUGIN": str(self.plugin),
                    "NCCL_SCOPE_DIR": str(self.journals),
                    "NCCL_HOSTID": f"node{rank}",
                    "NCCL_SOCKET_IFNAME": "lo",
                    "NCCL_IB_DISABLE": "1",
                    "NCCL_DEBUG": "WARN",
                    "NCCL_DEBUG_FILE": f"{work}/log{rank}",
                }
                half = ",".join(map(str, cores[rank * len(cores) // 2 : (rank + 1) * len(cores) // 2]))
                command = ["taskset", "--cpu-list", half, sys.executable, *job(str(rank), f"{work}/meeting")]
                ranks.append(subprocess.Popen(command, env=os.environ | own | variables, stdout=subprocess.PIPE))
                cleanup.callback(ranks[-1].kill)
            with contextlib.suppress(subprocess.TimeoutExpired):
                _ = ranks[0].wait(LONGEST_RUN_SECONDS) or ranks[1].wait(5)
            log = "".join(file.read_text() for file in Path(work).glob("log0"))
            if any(rank.returncode != 0 for rank in ranks):
                raise ChildProcessError(f"the ranks ended with {[rank.returncode for rank in ranks]}\n{log[-600:]}")
            return json.loads(ranks[0].communicate()[0].splitlines()[-1]), log


@contextlib.contextmanager
def new_agent(dist: Path) -> Iterator[Agent]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as journals:
        command = [str(dist / "ncclscope"), "agent", "serve", "--dir", journals, "--listen", f"127.0.0.1:{port}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield Agent(dist.resolve() / "libnccl-profiler-scope.so", Path(journals), port)
            finally:
                process.kill()


def all_reduces(library: str, batches: int) -> Job:
    return lambda rank, meeting: [str(HERE / "all_reduce.py"), library, rank, meeting, str(batches)]


def training(rank: str, meeting: str) -> list[str]:
    return [str(HERE / "train_steps.py"), rank, meeting, "20"]


def check(dist: Path, library: str, variables: dict[str, str]) -> bool:
    """Every all-reduce must be counted, with kernel events and without, and the switch must not hurt the job."""
    batches, is_right = 10, True
    for name in ("links", "links, no kernel events"):
        with new_agent(dist) as agent:
            _, log = agent.run(all_reduces(library, batches), variables | VARIANTS[name] | {"NCCL_DEBUG": "INFO"})
            if name == "links":
                print(*re.findall(r"NCCL version.*|PROFILER/Plugin: [Ll]oaded.*|ncclscope: .*", log), sep="\n")
            if agent.total('blind_spot{reason="nccl_too_old"}'):
                print("  reported as too old, and the job ran")
                return True
            counted, lost = agent.total("operations_total"), agent.total("lost_records_total")
            sent, received = agent.total("network_sent_bytes_total"), agent.total("network_received_bytes_total")
        print(f"  {name}: {counted:.0f} of {4 * batches * BATCH} operations, {sent:.0f} bytes, {lost:.0f} lost")
        is_right &= (counted, lost, sent) == (4 * batches * BATCH, 0, received)

    with new_agent(dist) as agent:
        has_ended = threading.Event()

        def switch_off_in_mid_run() -> None:
            while not has_ended.wait(0.05):
                if agent.total("operations_total"):
                    (agent.journals / "off").touch()

        threading.Thread(target=switch_off_in_mid_run, daemon=True).start()
        try:
            agent.run(all_reduces(library, 200), variables)
        finally:
            has_ended.set()
        counted = agent.total("operations_total")
    print(f"  switched off after {counted:.0f} of {4 * 200 * BATCH} operations, and the job ran on")
    return is_right and 0 < counted < 4 * 200 * BATCH


def compare(dist: Path, job: Job, variables: dict[str, str], variants: list[str], seconds: float) -> None:
    """Each round runs every variant once, in a new order and in new processes."""
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    order, ends_at = random.Random(0), time.monotonic() + seconds
    with new_agent(dist) as agent:
        agent.run(job, variables)
        while time.monotonic() < ends_at or not figures:
            for name in order.sample(variants, len(variants)):
                for measure, value in agent.run(job, variables | VARIANTS[name])[0].items():
                    figures[measure][name].append(round(value, 3))
        print(f"{agent.total('operations_total'):.0f} operations read, {agent.total('lost_records_total'):.0f} lost")
    for measure, runs in figures.items():
        without = runs[variants[0]]
        print(f"{measure}: {statistics.mean(without):.2f} with no plugin, over {len(without)} rounds")
        for name in variants[1:]:
            changes = [
                (value - base) / statistics.mean(without) for value, base in zip(runs[name], without, strict=True)
            ]
            error = statistics.stdev(changes) / math.sqrt(len(changes)) if len(changes) > 1 else math.inf
            print(f"  {name}: {statistics.mean(changes):+.2%}, standard error {error:.2%}")
    print(json.dumps(figures), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["check", "latency", "training"])
    parser.add_argument("dist", type=Path, help="the folder that `make build` leaves")
    parser.add_argument("libraries", nargs="*", metavar="libnccl", help="training uses PyTorch's own")
    parser.add_argument("--seconds", type=float, default=120, help="how long to start new rounds for")
    parser.add_argument("--one-node", action="store_true", help="no network: needs NCCL 2.30 to share the GPU")
    given = parser.parse_args()
    if (given.what == "training") == bool(given.libraries):
        parser.error("check and latency need a libnccl, and training takes none")
    variables, is_right = ONE_NODE if given.one_node else {}, True
    with shared_gpu():
        if given.what == "training":
            compare(given.dist, training, variables, list(VARIANTS)[:3], given.seconds)
        for library in given.libraries:
            try:
                if given.what == "check":
                    is_right &= check(given.dist, library, variables)
                else:
                    compare(given.dist, all_reduces(library, 60), variables, list(VARIANTS), given.seconds)
            except ChildProcessError as error:
                print(f"{library}: {error}")
                is_right = False
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
