"""Checks that real jobs on NCCL's InfiniBand code get the right finding with default settings.

The NICs are those of the stand-in in verbs/, so this shows NCCL's behaviour and not a real NIC's timing. Each node has
its own `ncclscope run` and torchrun, and all ranks share one GPU. Cases run side by side. Those that end in an error
take turns on the GPU, since under MPS one rank's death would end all. Needs root, a C compiler and PyTorch. Cases with
a communicator inside a node run only if NODE_NCCL names a libnccl of 2.30 or later.
"""

import argparse
import contextlib
import ctypes
import dataclasses
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import recording
from fabric import shared_gpu
from infiniband import Infiniband, build, infiniband
from rdma_cases import FIRST, SECOND, Case, Crash, Fault, Flap, Link, Nic, Slow
from rdma_score import describe, expected, flaws_of_logs, flaws_of_report

MAX_START_SECONDS, MAX_END_SECONDS = 120, 40
SECONDS_BEFORE, HEALTHY_SECONDS = 8, 30
# How long a fault lasts if it is not named. A cut link is named after NCCL gives up, or else after a minute.
MAX_FAULT_SECONDS = {"FlappingLink": 65, "StalledLink": 75, "Crash": 15}
USUAL_MAX_FAULT_SECONDS = 35
# For a finding that would wrongly follow the right one.
SECONDS_AFTER_A_FINDING = 4
# Recordings are played with shorter waits than the defaults, and should be small.
RECORDED_SECONDS_BEFORE, RECORDED_FAULT_SECONDS = 4, {"FlappingLink": 30, "StalledLink": 40}
USUAL_RECORDED_SECONDS = 10

IN_ONE_NODE = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_MAX_NCHANNELS": "2"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Job:
    case: Case
    network: Infiniband
    # Shared with rdma_job.py.
    folder: Path
    nodes: list[subprocess.Popen[bytes]]

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Says whether that came true. It also returns when every node has ended."""
        ends_at = time.monotonic() + seconds
        while not until() and time.monotonic() < ends_at and any(node.poll() is None for node in self.nodes):
            time.sleep(0.01)
        return until()

    def is_ready(self) -> bool:
        return len(list(self.folder.glob("ready-*"))) == self.case.ranks

    def has_lost_a_node(self) -> bool:
        return any(node.poll() is not None for node in self.nodes)

    def inflict(self, fault: Fault | None, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        match fault:
            case Link(src, dst, mbit):
                self.network.set_link(src, dst, mbit)
            case Nic(node, mbit):
                self.network.set_nic(node, mbit)
            case Slow(rank, ms):
                (self.folder / f"slow-{rank}").write_text(str(ms))
            case Crash(rank):
                os.kill(int((self.folder / f"ready-{rank}").read_text()), signal.SIGKILL)
            case Flap(src, dst, down, every):
                for _ in range(round(seconds / every)):
                    self.network.set_link(src, dst, 0)
                    self.wait(down)
                    self.network.set_link(src, dst)
                    if self.wait(every - down, until):
                        break
                return
        self.wait(seconds, until)

    def end(self) -> None:
        (self.folder / "stop").touch()
        self.wait(0 if self.case.is_fatal or not self.is_ready() else MAX_END_SECONDS)
        for node in self.nodes:
            node.terminate()
        # torchrun kills a rank that will not end, after 30 s.
        self.wait(MAX_END_SECONDS)
        for node in self.nodes:
            node.kill()
            node.wait()


@dataclass(frozen=True)
class Rig:
    library: ctypes.CDLL
    output: Path

    @contextlib.contextmanager
    def job(self, case: Case, profiler: Callable[[int], list[str]]) -> Iterator[Job]:
        """`profiler` gives what to put before a node's command. It yields once every rank has taken a step."""
        variables = {"OMP_NUM_THREADS": "1", "NCCL_DEBUG": "INFO", "NCCLSCOPE_SECRET": secrets.token_hex(16)}
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        torchrun += [
            f"--master-port={free_port()}",
            f"--nnodes={case.nodes}",
            f"--nproc-per-node={case.ranks_per_node}",
        ]
        if case.needs_node_nccl:
            torchrun = ["env", f"LD_PRELOAD={os.environ['NODE_NCCL']}", *torchrun]
            variables |= IN_ONE_NODE
        with (
            infiniband(self.library, case.nodes, case.nics_per_node, case.nic_mbit) as network,
            tempfile.TemporaryDirectory() as folder,
            self.log(case).open("w") as log,
        ):
            job, script = Job(case, network, Path(folder), []), Path(__file__).with_name("rdma_job.py")
            variables |= case.variables | {"NCCL_DEBUG_FILE": f"{folder}/nccl-%p"}
            try:
                for node in range(case.nodes):
                    command = [*network.enter(node), *profiler(node), *torchrun, f"--node-rank={node}"]
                    command += [str(script), case.workload, folder]
                    environment = os.environ | network.environment(node) | variables
                    job.nodes.append(subprocess.Popen(command, stdout=log, stderr=log, env=environment))
                job.wait(MAX_START_SECONDS, lambda: job.is_ready() or job.has_lost_a_node())
                if not job.is_ready():
                    raise ChildProcessError("the job did not finish its first step")
                yield job
            finally:
                job.end()
                nccl_logs = [file.read_text(errors="replace") for file in job.folder.glob("nccl-*")]
                self.log(case).with_suffix(".nccl.log").write_text("".join(nccl_logs))
            flaws = [file.name for file in job.folder.glob("wrong-sum-*")] + [*flaws_of_logs(case, nccl_logs)]
            if not case.is_fatal and any(statuses := [node.returncode for node in job.nodes]):
                flaws.append(f"the nodes' statuses were {statuses}")
            if flaws:
                raise ChildProcessError("; ".join(flaws))

    def log(self, case: Case) -> Path:
        return self.output / f"{case.name}.log"

    def check(self, ncclscope: str, case: Case) -> tuple[bool, str]:
        path, kind = self.output / f"{case.name}.json", expected(case.fault).kind if case.fault else ""
        path.unlink(missing_ok=True)
        run = [ncclscope, "run", f"--report={path}", f"--nodes={case.nodes}", f"--rendezvous=127.0.0.1:{free_port()}"]
        named_after = ""
        with self.job(case, lambda node: [*run, f"--node-rank={node}", "--"]) as job:
            job.wait(SECONDS_BEFORE if case.fault else HEALTHY_SECONDS)
            if case.fault:

                def is_named() -> bool:
                    return f"ncclscope: {kind}" in self.log(case).read_text(errors="replace")

                began = time.monotonic()
                job.inflict(case.fault, MAX_FAULT_SECONDS.get(kind, USUAL_MAX_FAULT_SECONDS), is_named)
                if is_named():
                    named_after = f", named after {time.monotonic() - began:.0f} s"
                    job.wait(SECONDS_AFTER_A_FINDING)
        if not path.exists():
            return False, "there is no report"
        report = json.loads(path.read_text())
        flaws = list(flaws_of_report(case, report))
        return not flaws, "; ".join([describe(report) + named_after, *flaws])

    def record(self, recorder: Path, case: Case) -> tuple[bool, str]:
        seconds = RECORDED_FAULT_SECONDS.get(expected(case.fault).kind if case.fault else "", USUAL_RECORDED_SECONDS)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as logs:
            with self.job(case, lambda _: ["env", f"NCCL_PROFILER_PLUGIN={recorder}", f"RECORD_TO={logs}"]) as job:
                ready_at = time.monotonic_ns()
                job.wait(RECORDED_SECONDS_BEFORE)
                began = (time.monotonic_ns() - ready_at) / 1e9
                job.inflict(case.fault, seconds)
                truth = truth_of(case, began, (time.monotonic_ns() - ready_at) / 1e9)
            folder = self.output / f"ib-{case.name}"
            recording.save([Path(logs, str(rank)) for rank in range(case.ranks)], ready_at, truth, folder)
        return True, f"{sum(file.stat().st_size for file in folder.iterdir()) >> 10} KiB in {folder}"


def truth_of(case: Case, fault_from: float, seconds: float) -> dict[str, object]:
    faults = [
        {"kind": type(fault).__name__.lower(), **dataclasses.asdict(fault), "from": round(fault_from, 3)}
        for fault in ([case.fault] if case.fault else [])
    ]
    return {
        "workload": case.workload,
        "ranks": case.ranks,
        "ranksPerNode": case.ranks_per_node,
        "nicsPerNode": case.nics_per_node,
        "mbit": case.node_mbit,
        "seconds": round(seconds, 3),
        "env": case.variables,
        "faults": faults,
    }


def waves(cases: list[Case], max_ranks: int) -> list[list[Case]]:
    """The cases of a wave start together, so that none is timed while another keeps the CPUs busy with its start."""
    made: list[list[Case]] = []
    for case in cases:
        if wave := next((wave for wave in made if sum(it.ranks for it in [*wave, case]) <= max_ranks), None):
            wave.append(case)
        else:
            made.append([case])
    return made


def run_all(cases: list[Case], max_ranks: int, run: Callable[[Case], tuple[bool, str]]) -> int:
    """Returns how many went right."""

    def run_one(case: Case) -> bool:
        try:
            is_right, words = run(case)
        except ChildProcessError as error:
            is_right, words = False, f"{error}: see {case.name}.log and {case.name}.nccl.log"
        print(f"{'right' if is_right else 'WRONG'}: {case.name}: {words}", flush=True)
        return is_right

    right = 0
    for are_fatal in (True, False):
        alike = [case for case in cases if case.is_fatal == are_fatal]
        with contextlib.nullcontext() if are_fatal or not alike else shared_gpu():
            for wave in waves(alike, max_ranks):
                with ThreadPoolExecutor(len(wave)) as pool:
                    right += sum(pool.map(run_one, wave))
    return right


def main() -> None:
    known = {"first": FIRST, "second": SECOND} | {case.name: [case] for case in FIRST + SECOND}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ncclscope", help="the binary, or `record` to save recordings instead of checking reports")
    parser.add_argument("output", type=Path, help="a folder for the reports, logs and recordings")
    parser.add_argument("cases", nargs="*", default=["first"], help="cases of rdma_cases.py, or `first` or `second`")
    # A rank has two threads that spin, each for about half of the time.
    parser.add_argument("--max-ranks", type=int, default=len(os.sched_getaffinity(0)) * 3 // 4, help="to run at once")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(known):
        parser.error(f"there is no case {', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    asked = list({case.name: case for name in given.cases for case in known[name]}.values())
    cases = [case for case in asked if "NODE_NCCL" in os.environ or not case.needs_node_nccl]
    for case in asked:
        if case not in cases:
            print(f"NOT RUN: {case.name}: it needs NODE_NCCL")
    given.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as built:
        rig, recorder = Rig(build(Path(built)), given.output.resolve()), recording.build_recorder(Path(built))

        def run(case: Case) -> tuple[bool, str]:
            return rig.record(recorder, case) if given.ncclscope == "record" else rig.check(given.ncclscope, case)

        right = run_all(cases, given.max_ranks, run)
    print(f"{right} of {len(cases)} right")
    sys.exit(not cases or right < len(cases))


if __name__ == "__main__":
    main()
