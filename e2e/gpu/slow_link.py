"""Checks `ncclscope run` against real NCCL on one GPU: slow_link.py NCCLSCOPE [REPORT_FOLDER]

It runs a four-node PyTorch job twice. The healthy run must have no finding. In the other, the wire
from node2 to node3 is really slowed for a while, and must be the one finding. Needs root, iproute2 and PyTorch.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from fabric import WIRE_MBIT, fabric, shared_gpu

NODES = 4
SENDER, RECEIVER, SLOW_MBIT = 2, 3, 800
SECONDS_BEFORE, SECONDS_SLOW, SECONDS_AFTER = 5, 18, 8


def job(is_slowed: bool) -> None:
    """The command that is profiled. It prints when the link was slowed and mended."""
    seconds = SECONDS_BEFORE + SECONDS_SLOW + SECONDS_AFTER
    with fabric(NODES) as nodes, tempfile.TemporaryDirectory() as work:
        ready = Path(work) / "ready"
        train = ["timeout", "150", sys.executable, str(Path(__file__).with_name("train.py")), str(seconds), str(ready)]
        ranks = [
            subprocess.Popen(
                nodes.enter(rank) + train, env=os.environ | nodes.environment(rank, NODES), stdout=sys.stderr
            )
            for rank in range(NODES)
        ]
        while not ready.exists() and all(rank.poll() is None for rank in ranks):
            time.sleep(0.05)
        changes = []
        for wait, mbit in ((SECONDS_BEFORE, SLOW_MBIT), (SECONDS_SLOW, WIRE_MBIT)) if is_slowed else ():
            time.sleep(wait)
            nodes.set_link(SENDER, RECEIVER, mbit)
            changes.append(time.time())
        print(json.dumps(changes))
        statuses = [rank.wait() for rank in ranks]
    sys.exit(any(statuses))


def faults(report: dict[str, Any], changes: list[float]) -> Iterator[str]:
    """What is wrong with a report, given when the link was slowed and mended, if it was."""
    if (report["ranks"], report["nodes"]) != (NODES, NODES):
        yield f"saw {report['ranks']} ranks on {report['nodes']} nodes"
    if sum(link["bitsPerSecond"] is not None for link in report["links"]) < NODES:
        yield "did not time every link of the ring"
    named = [(f["kind"], f.get("from", {}).get("node"), f.get("to", {}).get("node")) for f in report["findings"]]
    expected = [("SlowLink", f"node{SENDER}", f"node{RECEIVER}")] if changes else []
    if named != expected:
        yield f"named {named}, not {expected}"
    elif changes:
        finding = report["findings"][0]
        delay = datetime.fromisoformat(finding["detectedAt"]).timestamp() - changes[0]
        print(f"  named after {delay:.1f} s, at {finding['bitsPerSecond'] / 1e6:.0f} of a true {SLOW_MBIT} Mbit/s")
        if abs(finding["bitsPerSecond"] / 1e6 / SLOW_MBIT - 1) > 0.15:
            yield "the rate is more than 15% off"
        if finding["until"] is None or abs(datetime.fromisoformat(finding["until"]).timestamp() - changes[1]) > 2:
            yield f"until is {finding['until']}, not within 2 s of the repair"


def check(ncclscope: str, name: str, reports: Path) -> bool:
    report = reports / f"{name}.json"
    command = [ncclscope, "run", "--report", str(report), "--", sys.executable, __file__, "--job", name]
    run = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if run.returncode:
        wrong = [f"the job failed with status {run.returncode}"]
    else:
        wrong = list(faults(json.loads(report.read_text()), json.loads(run.stdout)))
    print(f"{name}: {'; '.join(wrong) or 'right'}", flush=True)
    return not wrong


def main(arguments: list[str]) -> None:
    match arguments:
        case ["--job", name]:
            job(is_slowed=name == "slowed")
        case [ncclscope, *folder] if len(folder) <= 1:
            with shared_gpu(), tempfile.TemporaryDirectory() as scratch:
                results = [check(ncclscope, name, Path(*folder or [scratch])) for name in ("healthy", "slowed")]
            sys.exit(not all(results))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
