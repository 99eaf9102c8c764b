"""Runs two ranks of real NCCL on one GPU, with an agent reading.

`check` loads the plugin in each libnccl, and compares what the agent exports with what was run.
`latency` and `pytorch` take short turns with and without the plugin, and print what it costs and the noise.
They need NCCL 2.28 or later.
"""

import argparse
import contextlib
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from check import check
from fabric import shared_gpu
from pair import HERE, Agent, Pair, all_reduces, new_agent, new_pair
from rank import Turn

LAPS_AT_A_TIME = 6
# By work, long enough for the plugin to find that its small operations are over the budget.
SETTLING_SECONDS = {"eager": 2, "decoding eager": 10}
TORCH_WORKS = ["training", "decoding eager", "decoding graph"]
ONE_NODE = {"NCCL_HOSTID": "node0", "NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_NCHANNELS": "2"}


@dataclass(frozen=True)
class Way:
    """Of profiling. Its pair of processes has loaded the `switchboard`, the `plugin`, that one `forced`, or `none`."""

    name: str
    is_plugin: bool = False
    pair: str = "switchboard"

    def turn(self, work: str) -> Turn:
        # The plugin decides for each communicator, and NCCL counts kernels in each.
        return Turn(work, self.is_plugin, f"{work} {self.name}")

    def base(self) -> "Way":
        return NO_EVENTS if self.pair == "switchboard" else NO_PLUGIN


# By work and way, the seconds of each lap.
Times = dict[tuple[str, Way], list[float]]

NO_EVENTS, CONTROL = Way("no events"), Way("no events again, as a control")
NO_PLUGIN = Way("no plugin", pair="none")
WAYS = [NO_EVENTS, CONTROL, Way("default settings", True)]
APART = [
    NO_PLUGIN,
    Way("default settings, in processes of its own", True, "plugin"),
    Way("NCCL_SCOPE_KERNELS=on, likewise", True, "forced"),
]


@dataclass(frozen=True)
class Contest:
    script: list[str]
    works: list[str]
    ways: list[Way]
    variables: dict[str, str]

    def laps(self, name: str, pair: Pair, work: str) -> list[tuple[Way, float]]:
        """In each lap, each of the pair's ways has one turn. A first turn, in which the ranks wake, is left out."""
        own = [way for way in self.ways if way.pair == name]
        order = [way for _ in range(LAPS_AT_A_TIME) for way in random.sample(own, len(own))]
        return list(zip(order, pair.take([way.turn(work) for way in own[:1] + order])[1:], strict=True))

    def heat(self, agent: Agent, switchboard: str, seconds: float) -> Times:
        """New pairs of processes, which run their laps in turn."""
        loads = {
            "switchboard": {"NCCL_PROFILER_PLUGIN": switchboard, "SWITCHBOARD_PLUGIN": str(agent.plugin)},
            "none": {"NCCL_PROFILER_PLUGIN": "none"},
            "plugin": {},
            "forced": {"NCCL_SCOPE_KERNELS": "on"},
        }
        times = defaultdict(list)
        with contextlib.ExitStack() as cleanup:
            pairs = {
                name: cleanup.enter_context(new_pair(agent, self.script, self.variables | own))
                for name, own in loads.items()
                if any(way.pair == name for way in self.ways)
            }

            def warm_up(name: str) -> None:
                own = [way for way in self.ways if way.pair == name]
                for work in self.works:
                    pairs[name].take([way.turn(work) for way in own])
                    ends_at = time.monotonic() + SETTLING_SECONDS.get(work, 0)
                    while time.monotonic() < ends_at:
                        pairs[name].take([own[-1].turn(work)] * 20)

            list(ThreadPoolExecutor().map(warm_up, pairs))
            if not agent.total('blind_spot{reason="kernels_too_costly"}'):
                print("the plugin has not yet given up kernel events, so the eager work still pays for them")
            for work in self.works:
                ends_at = time.monotonic() + seconds / len(self.works)
                while time.monotonic() < ends_at:
                    for name in random.sample(list(pairs), len(pairs)):
                        for way, measured in self.laps(name, pairs[name], work):
                            times[work, way].append(measured)
            for pair in pairs.values():
                pair.dismiss()
        print(f"a heat ended at {time.strftime('%X')}", file=sys.stderr)
        return times

    def run(self, dist: Path, heats: int, seconds: float) -> None:
        results: list[Times] = []
        with tempfile.TemporaryDirectory() as folder, new_agent(dist) as agent:
            switchboard = f"{folder}/switchboard.so"
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "switchboard.c", "-o", switchboard], check=True)
            try:
                for _ in range(heats):
                    results.append(self.heat(agent, switchboard, seconds / heats))
                print(f"{agent.total('operations_total'):.0f} operations, {agent.total('lost_records_total'):.0f} lost")
            finally:
                # An interrupted run still shows the heats that it finished.
                if len(results) > 1:
                    self.show(results)

    def show(self, results: list[Times]) -> None:
        """A heat gives the median of its laps' ratios. The error is over heats, so it covers processes' luck too."""
        heats = len(results)
        for work in self.works:
            print(f"{work}: {sum(len(times[work, NO_EVENTS]) for times in results)} laps in {heats} heats")
            for way in self.ways:
                if way == way.base():
                    median = statistics.median(measured for times in results for measured in times[work, way])
                    print(f"  {way.name}: {median * 1e6:.1f} us")
                    continue
                changes = [median_change(times[work, way], times[work, way.base()]) for times in results]
                error = statistics.stdev(changes) / math.sqrt(heats)
                print(f"    {way.name}: {statistics.mean(changes):+.2%}, standard error {error:.2%}", flush=True)


def median_change(times: list[float], bases: list[float]) -> float:
    return statistics.median(seconds / base - 1 for seconds, base in zip(times, bases, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["check", "latency", "pytorch"])
    parser.add_argument("dist", type=Path, help="the folder that `make build` leaves")
    parser.add_argument("libraries", nargs="+", metavar="libnccl")
    parser.add_argument("--seconds", type=float, default=120, help="how long to measure for, start-ups aside")
    parser.add_argument("--heats", type=int, default=8, help="how often to start new processes")
    parser.add_argument("--one-node", action="store_true", help="no network: needs NCCL 2.30 to share the GPU")
    parser.add_argument("--work", action="append", choices=TORCH_WORKS, help="for `pytorch`: only this, and not all")
    given = parser.parse_args()
    if given.heats < 2:
        parser.error("it takes at least 2 heats to tell the noise")
    variables, is_right = ONE_NODE if given.one_node else {}, True
    with shared_gpu():
        for library in given.libraries:
            try:
                if given.what == "check":
                    is_right &= check(given.dist, library, variables)
                    continue
                contest = Contest(all_reduces(library), ["eager", "graph"], WAYS + APART, variables)
                if given.what == "pytorch":
                    works = given.work or TORCH_WORKS
                    contest = Contest([str(HERE / "torch_steps.py")], works, WAYS, variables | {"LD_PRELOAD": library})
                contest.run(given.dist, given.heats, given.seconds)
            except ChildProcessError as error:
                print(f"{library}: {error}")
                is_right = False
    sys.exit(not is_right)


if __name__ == "__main__":
    main()
