"""What is wrong with the report of one of rdma.py's cases."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rdma_cases import Case, Crash, Fault, Flap, Link, Nic, Slow

RATE_TOLERANCE = 0.15
Report = dict[str, Any]


class Expected(NamedTuple):
    kind: str
    # Any of them will do.
    places: list[str]
    mbit: int | None = None


def expected(fault: Fault) -> Expected:
    """A link that stands still does so in both directions."""
    match fault:
        case Link(src, dst, 0):
            return Expected("StalledLink", [f"node{src} node{dst}", f"node{dst} node{src}"])
        case Flap(src, dst):
            return Expected("FlappingLink", [f"node{src} node{dst}", f"node{dst} node{src}"])
        case Link(src, dst, mbit):
            return Expected("SlowLink", [f"node{src} node{dst}"], mbit)
        case Nic(node, mbit):
            return Expected("SlowNode", [f"node{node}"], mbit)
        case Slow(rank):
            return Expected("Straggler", [f"rank{rank}"])
        case Crash(rank):
            return Expected("Crash", [f"rank{rank}"])


def place_of(finding: Report) -> str:
    if finding["kind"] in ("Straggler", "Crash", "Hang") and "rank" in finding.get("at", {}):
        return f"rank{finding['at']['rank']}"
    return " ".join(finding[end]["node"] for end in ("from", "to", "at") if end in finding)


def mbit_of(measured: Report) -> float:
    return float(measured.get("bitsPerSecond") or 0) / 1e6


def describe(report: Report) -> str:
    findings = [
        f"{it['kind']} {place_of(it)}" + f" at {mbit_of(it):.0f}" * (mbit_of(it) > 0) for it in report["findings"]
    ]
    rates = sorted(round(mbit_of(link)) for link in report["links"] if mbit_of(link))
    return f"{report['health']}, {findings}, links at {rates} Mbit/s"


def is_off(mbit: float, true_mbit: float) -> bool:
    return abs(mbit / true_mbit - 1) > RATE_TOLERANCE


def flaws_of_report(case: Case, report: Report) -> Iterator[str]:
    if (report["ranks"], report["nodes"]) != (case.ranks, case.nodes):
        yield f"it saw {report['ranks']} ranks on {report['nodes']} nodes"
    findings = report["findings"]
    if case.is_fatal:
        # Jobs that take turns on one GPU do slow each other.
        findings = [it for it in findings if it["kind"] not in ("Straggler", "Slowdown")]
    if case.fault is None:
        fastest = max(map(mbit_of, report["links"]), default=0)
        shares_nics = case.ranks_per_node > 1 or case.workload == "moe" or "NCCL_ALGO" in case.variables
        if findings or report["health"] != "Healthy":
            yield "the job was healthy"
        if fastest == 0 or (is_off(fastest, case.node_mbit) and not (shares_nics and fastest < case.node_mbit)):
            yield f"the links ran at {case.node_mbit} Mbit/s"
        return
    kind, places, mbit = expected(case.fault)
    if len(findings) != 1 or findings[0]["kind"] != kind or place_of(findings[0]) not in places:
        yield f"the one fault was {kind} {places[0]}"
    elif mbit and is_off(mbit_of(findings[0]), mbit):
        yield f"the true rate was {mbit} Mbit/s"


def flaws_of_logs(case: Case, logs: list[str]) -> Iterator[str]:
    """Takes what NCCL logged in each rank."""
    if sum("via NET/IB/" in log for log in logs) != case.ranks or any("via NET/Socket" in log for log in logs):
        yield "NCCL did not say that every rank uses IB"
    # A fused device is numbered after the real ones.
    if case.nics_per_node > 1 and set(re.findall(r"via NET/IB/(\d+)", "".join(logs))) != {str(case.nics_per_node)}:
        yield "NCCL did not fuse the NICs"
