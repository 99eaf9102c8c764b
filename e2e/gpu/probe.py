"""Checks `ncclscope probe --transport nccl` against real NCCL on one GPU: probe.py NCCLSCOPE [REPORT_FOLDER]

It measures a healthy link, then one that is really slowed in one direction, then one that is cut in the middle of a
stream. Needs root, iproute2, and NCCL where the probe finds it.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabric import WIRE_MBIT, Fabric, fabric, shared_gpu

SLOW_MBIT = 500
DEADLINE_SECONDS = 24
SECRET = secrets.token_hex(16)
# Of each 1514 bytes on the wire, this many are TCP's payload.
PAYLOAD = 1448 / 1514

Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Pair:
    """node0, which measures, and node1, which listens."""

    ncclscope: str
    nodes: Fabric
    reports: Path

    def start(self, node: int, arguments: list[str]) -> Process:
        own = {"NCCLSCOPE_PROBE_SECRET": SECRET, "NCCLSCOPE_NODE_NAME": f"node{node}"}
        command = [*self.nodes.enter(node), self.ncclscope, "probe", *arguments, "--interface", "eth0"]
        return subprocess.Popen(command, env=os.environ | self.nodes.environment(node, 2) | own)

    def probe(self, name: str, flags: list[str], meanwhile: Callable[[Process], None] | None = None) -> dict[str, Any]:
        report = self.reports / f"{name}.json"
        began = time.monotonic()
        probing = self.start(0, [self.nodes.address(1), "--transport", "nccl", "--report", str(report), *flags])
        if meanwhile:
            meanwhile(probing)
        probing.wait()
        seconds = time.monotonic() - began
        print(f"  it took {seconds:.1f} s", flush=True)
        return dict(json.loads(report.read_text()), seconds=seconds)


def rates(results: dict[str, Any], mbits: tuple[int, int]) -> Iterator[str]:
    yield from (failure["message"] for failure in results["failures"])
    for found in results["measurements"]:
        for direction, mbit in zip(("forward", "backward"), mbits, strict=True):
            if abs(found[f"{direction}BitsPerSecond"] / (mbit * 1e6 * PAYLOAD) - 1) > 0.1:
                yield f"the {direction} rate is more than 10% off"


def healthy(pair: Pair) -> Iterator[str]:
    results = pair.probe("healthy", ["--expect", f"{WIRE_MBIT}M"])
    yield from rates(results, (WIRE_MBIT, WIRE_MBIT))
    if results["verdict"] != "Passed":
        yield f"the verdict is {results['verdict']}"


def slowed(pair: Pair) -> Iterator[str]:
    pair.nodes.set_link(1, 0, SLOW_MBIT)
    results = pair.probe("slowed", ["--quick"])
    yield from rates(results, (WIRE_MBIT, SLOW_MBIT))
    named = [(f["kind"], f["from"]["node"], f["to"]["node"]) for f in results["findings"]]
    if named != [("SlowLink", "node1", "node0")]:
        yield f"named {named}"


def cut(pair: Pair) -> Iterator[str]:
    def sent() -> int:
        shown = subprocess.check_output([*pair.nodes.enter(0), "ip", "-json", "-stats", "link", "show", "eth0"])
        return int(json.loads(shown)[0]["stats64"]["tx"]["bytes"])

    def cut_once_it_streams(probing: Process) -> None:
        before = sent()
        while sent() < before + 50e6 and probing.poll() is None:
            time.sleep(0.02)
        subprocess.run([*pair.nodes.enter(1), "ip", "link", "set", "eth0", "down"], check=True)

    results = pair.probe("cut", ["--quick", "--deadline", f"{DEADLINE_SECONDS}s"], cut_once_it_streams)
    if [failure["cause"] for failure in results["failures"]] != ["Stalled"]:
        yield "it was not called stalled"
    if results["seconds"] > DEADLINE_SECONDS + 1:
        yield "it outlived its deadline"


def main(ncclscope: str, folder: str | None = None) -> bool:
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(shared_gpu())
        reports = Path(folder or cleanup.enter_context(tempfile.TemporaryDirectory()))
        pair = Pair(ncclscope, cleanup.enter_context(fabric(2)), reports)
        cleanup.callback(cleanup.enter_context(pair.start(1, ["listen"])).terminate)
        time.sleep(1)
        are_right = []
        for check in (healthy, slowed, cut):
            wrong = list(check(pair))
            print(f"{check.__name__}: {'; '.join(wrong) or 'right'}", flush=True)
            are_right.append(not wrong)
    return all(are_right)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
