"""Two ranks of real NCCL on one GPU, and an agent that reads them. They pass for two nodes, and talk over loopback."""

import contextlib
import dataclasses
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rank import Turn

HERE = Path(__file__).parent
LONGEST_TURN_SECONDS = 45


def share_of_cores(rank: int | None) -> list[str]:
    """What to put before a rank's command, or for None the agent's, so that no two share a physical core."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = sorted({Path(siblings.format(cpu)).read_text(): cpu for cpu in os.sched_getaffinity(0)}.values())
    each = (len(cores) - 1) // 2
    share = cores[2 * each :] if rank is None else cores[rank * each : (rank + 1) * each]
    return ["taskset", "--cpu-list", ",".join(map(str, share or cores))]


@dataclass(frozen=True)
class Agent:
    plugin: Path
    journals: Path
    port: int

    def total(self, metric: str) -> float:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics") as page:
            lines = page.read().decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"ncclscope_{metric}"))


@contextlib.contextmanager
def new_agent(dist: Path) -> Iterator[Agent]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as journals:
        command = [str(dist / "ncclscope"), "agent", "serve", "--dir", journals, "--listen", f"127.0.0.1:{port}"]
        with subprocess.Popen(share_of_cores(None) + command, stderr=subprocess.DEVNULL) as process:
            try:
                yield Agent(dist.resolve() / "libnccl-profiler-scope.so", Path(journals), port)
            finally:
                process.kill()


@dataclass(frozen=True)
class Pair:
    ranks: list[subprocess.Popen[bytes]]
    folder: Path

    def log(self) -> str:
        """What NCCL logged at rank 0."""
        return "".join(file.read_text() for file in self.folder.glob("log0"))

    def take(self, turns: list[Turn]) -> list[float]:
        """One after another, with no pause. Returns the seconds that rank 0 measured."""
        for rank in self.ranks:
            assert rank.stdin
            rank.stdin.write(f"{json.dumps([dataclasses.asdict(turn) for turn in turns])}\n".encode())
        first, _ = map(self._answer, self.ranks)
        return first

    def dismiss(self) -> None:
        for rank in self.ranks:
            assert rank.stdin
            rank.stdin.close()

    def _answer(self, rank: subprocess.Popen[bytes]) -> list[float]:
        assert rank.stdout
        while select.select([rank.stdout], [], [], LONGEST_TURN_SECONDS)[0] and (line := rank.stdout.readline()):
            # NCCL prints its version there too.
            if line.startswith(b"["):
                return [float(seconds) for seconds in json.loads(line)]
        raise self.failure()

    def failure(self) -> ChildProcessError:
        return ChildProcessError(f"the ranks' statuses are {[rank.poll() for rank in self.ranks]}\n{self.log()[-600:]}")


@contextlib.contextmanager
def new_pair(agent: Agent, script: list[str], variables: dict[str, str]) -> Iterator[Pair]:
    """Each rank runs the script, with its number and a folder as two more arguments. Both must end well."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        pair = Pair([], Path(folder))
        for number in range(2):
            own = {
                "NCCL_PROFILER_PLUGIN": str(agent.plugin),
                "NCCL_SCOPE_DIR": str(agent.journals),
                "RANK": str(number),
                "NCCL_HOSTID": f"node{number}",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_IB_DISABLE": "1",
                "NCCL_SET_THREAD_NAME": "1",
                "NCCL_DEBUG": "WARN",
                "NCCL_DEBUG_FILE": f"{folder}/log{number}",
            }
            command = [*share_of_cores(number), sys.executable, *script, str(number), folder]
            pipe, environment = subprocess.PIPE, os.environ | own | variables
            pair.ranks.append(subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env=environment))
            cleanup.callback(pair.ranks[-1].kill)
        yield pair
        pair.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            if not any(rank.wait(LONGEST_TURN_SECONDS) for rank in pair.ranks):
                return
        raise pair.failure()


def all_reduces(library: str) -> list[str]:
    return [str(HERE / "all_reduce.py"), library]
