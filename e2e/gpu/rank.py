"""A rank's side of a measurement: for each line of its input it takes some turns, and prints how long each took."""

import contextlib
import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROXY_THREAD = "NCCL Progress"


@dataclass(frozen=True)
class Turn:
    work: str
    # The rest is for a process that has loaded switchboard.c.
    is_plugin: bool = False
    communicator: str = ""

    def switch(self) -> None:
        """Call it after making a communicator."""
        if "SWITCHBOARD_PLUGIN" in os.environ:
            switchboard().use(self.is_plugin)


@functools.cache
def switchboard() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"])


def pin_threads(cores: list[int]) -> None:
    """The main thread and NCCL's proxy both spin, so each gets a core to itself."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            is_main, is_proxy = int(thread.name) == os.getpid(), PROXY_THREAD in (thread / "comm").read_text()
            os.sched_setaffinity(int(thread.name), (cores[:1] if is_main else cores[1:2] if is_proxy else cores[2:]))


def take_turns(seconds_of: Callable[[Turn], float]) -> None:
    cores, known = sorted(os.sched_getaffinity(0)), set[Turn]()
    for line in sys.stdin:
        turns = [Turn(**fields) for fields in json.loads(line)]
        # The first turn of a kind may start threads, which would inherit the main thread's one core.
        has_news = not known.issuperset(turns) and len(cores) > 2
        if has_news:
            os.sched_setaffinity(0, cores)
        times = [seconds_of(turn) for turn in turns]
        if has_news:
            known.update(turns)
            pin_threads(cores)
        print(json.dumps(times), flush=True)
