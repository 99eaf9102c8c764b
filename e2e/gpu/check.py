"""Loads the plugin in a real libnccl, and compares what the agent exports with what was run."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from all_reduce import BATCH
from pair import Agent, all_reduces, new_agent, new_pair
from rank import Turn

TURNS = [Turn("eager"), Turn("graph")] * 10
OPERATIONS = 2 * len(TURNS) * BATCH


def counts_all(dist: Path, library: str, variables: dict[str, str], name: str) -> bool:
    with new_agent(dist) as agent:
        with new_pair(agent, all_reduces(library), variables | {"NCCL_DEBUG": "INFO"}) as pair:
            pair.take(TURNS)
            said = re.findall(r"NCCL version.*|PROFILER/Plugin: .*|ncclscope: .*", pair.log())
        if name == "links":
            print(*said[:5], sep="\n")
        if agent.total('blind_spot{reason="nccl_too_old"}'):
            print("  reported as too old, and the job ran")
            return True
        counted, lost = agent.total("operations_total"), agent.total("lost_records_total")
        sent, received = agent.total("network_sent_bytes_total"), agent.total("network_received_bytes_total")
    print(f"  {name}: {counted:.0f} of {OPERATIONS} operations, {sent:.0f} bytes, {lost:.0f} lost")
    return (counted, lost, sent) == (OPERATIONS, 0, received)


def runs_on(dist: Path, library: str, variables: dict[str, str], upset: Callable[[Agent], None]) -> bool:
    """The job must end well, and the agent must say that it no longer sees it."""
    with new_agent(dist) as agent, new_pair(agent, all_reduces(library), variables) as pair:
        pair.take(TURNS)
        upset(agent)
        # A graph captured without kernel events, beside one that has them, would hang NCCL at its end.
        pair.take([*TURNS, Turn("capture"), Turn("graph")])
        is_blind = agent.total("blind_spot") > 0 and agent.total("processes") == 0
    print(f"  {upset.__name__.replace('_', ' ')}: the job ran on, {'unseen' if is_blind else 'but is STILL SEEN'}")
    return is_blind


def switched_off(agent: Agent) -> None:
    (agent.journals / "off").touch()
    # A scrape makes the agent pass it on.
    agent.total("processes")


def journals_truncated(agent: Agent) -> None:
    for journal in list(agent.journals.glob("*.journal")):
        os.truncate(journal, 0)


def check(dist: Path, library: str, variables: dict[str, str]) -> bool:
    outcomes = [counts_all(dist, library, variables, "links")]
    # Inside a node, only kernel events show a graph's replays.
    if "NCCL_HOSTID" not in variables:
        outcomes.append(counts_all(dist, library, variables | {"NCCL_PROFILE_EVENT_MASK": "30"}, "no kernel events"))
    return all(outcomes + [runs_on(dist, library, variables, upset) for upset in (switched_off, journals_truncated)])
