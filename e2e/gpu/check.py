"""Loads the plugin in a real libnccl, and compares what the agent exports with what was run."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from all_reduce import BATCH
from pair import Agent, all_reduces, new_agent, new_pair
from rank import Turn

EAGER, GRAPH, CAPTURE = Turn("eager"), Turn("graph"), Turn("capture")
TURNS = [EAGER, GRAPH] * 10


def counts_all(dist: Path, library: str, variables: dict[str, str]) -> bool:
    """Eager operations are timed, and a graph's are counted where they cross the network."""
    with new_agent(dist) as agent:
        with new_pair(agent, all_reduces(library), variables | {"NCCL_DEBUG": "INFO"}) as pair:
            pair.take([EAGER] * 10 + TURNS)
            said = re.findall(r"NCCL version.*|PROFILER/Plugin: .*|ncclscope: .*", pair.log())
        print(*said[:4], sep="\n")
        if agent.total('blind_spot{reason="nccl_too_old"}'):
            print("  reported as too old, and the job ran")
            return True
        counted, lost = agent.total("operations_total"), agent.total("lost_records_total")
        timed = agent.total("operation_duration_seconds_count")
        sent, received = agent.total("network_sent_bytes_total"), agent.total("network_received_bytes_total")
    # Inside a node, a graph's operations are told of once, as they are captured.
    expected = 2 * BATCH * (21 if "NCCL_HOSTID" in variables else 30)
    print(f"  {counted:.0f} of {expected} operations, {timed:.0f} timed, {sent:.0f} bytes, {lost:.0f} lost")
    return (counted, lost, sent) == (expected, 0, received) and timed >= 9 * BATCH


def runs_on(dist: Path, library: str, variables: dict[str, str], upset: Callable[[Agent], None]) -> bool:
    """The job must end well, though its graphs are captured before and after, and some are never replayed."""
    with new_agent(dist) as agent, new_pair(agent, all_reduces(library), variables) as pair:
        pair.take([EAGER, *TURNS])
        upset(agent)
        pair.take([Turn("eager", communicator="later"), *TURNS, *[CAPTURE] * 30, GRAPH])
        blind_spots = agent.total("blind_spot")
    print(f"  {upset.__name__.replace('_', ' ')}: the job ended well, with {blind_spots:.0f} blind spots")
    return blind_spots > 0 or upset is shared_memory_filled


def shared_memory_filled(agent: Agent) -> None:
    """All but what a new communicator needs for itself."""
    with (agent.journals / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(agent.journals).free - (200 << 20))


def switched_off(agent: Agent) -> None:
    (agent.journals / "off").touch()
    # A scrape makes the agent pass it on.
    agent.total("processes")


def journals_truncated(agent: Agent) -> None:
    for journal in list(agent.journals.glob("*.journal")):
        os.truncate(journal, 0)


def check(dist: Path, library: str, variables: dict[str, str]) -> bool:
    upsets = [switched_off, journals_truncated]
    if shutil.disk_usage("/dev/shm").total <= 2 << 30:
        upsets.append(shared_memory_filled)
    else:
        print("  /dev/shm is too large to fill: mount one of 2 GiB to try that too")
    return all([counts_all(dist, library, variables)] + [runs_on(dist, library, variables, it) for it in upsets])
