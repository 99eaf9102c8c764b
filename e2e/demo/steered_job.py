"""One of the two ranks of the fault campaign's second job: steered_job.py FOLDER

Both see FOLDER. In the job's first attempt, rank 1 does what the file `order` there says. Each rank adds a line to
`starts-RANK` as it starts, and keeps its step in `step-ATTEMPT-RANK`.
"""

import os
import signal
import sys
import time
from pathlib import Path

from made_up_nccl import Communicator

RANKS, FAULTY_RANK, PARAMETERS = 2, 1, 1 << 24
STEP_SECONDS = 0.2


class FileBarrier:
    """Only ranks of the same attempt meet, so the job goes on only if all of them were restarted equally often."""

    def __init__(self, folder: Path, attempt: int, rank: int) -> None:
        self.files = [folder / f"step-{attempt}-{each}" for each in range(RANKS)]
        self.own, self.step = self.files[rank], 0

    def wait(self) -> None:
        self.step += 1
        draft = self.own.with_suffix(".draft")
        draft.write_text(str(self.step))
        draft.replace(self.own)
        while not all(file.exists() and int(file.read_text()) >= self.step for file in self.files):
            time.sleep(0.02)


def read_shard() -> None:
    time.sleep(3600)


def write_shards(order: Path) -> None:
    with Path(os.devnull).open("wb") as storage:
        while order.read_text() == "write":
            storage.write(bytes(1 << 20))
            time.sleep(0.5)


def save_checkpoint(order: Path) -> None:
    """As if storage did not answer."""
    while order.read_text() == "save":
        time.sleep(1)


def obey(order: Path) -> None:
    match order.read_text():
        case "hang":
            read_shard()
        case "write":
            write_shards(order)
        case "save":
            save_checkpoint(order)
        case "lag":
            time.sleep(STEP_SECONDS)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    folder, rank = Path(sys.argv[1]), int(os.environ["JOB_COMPLETION_INDEX"])
    starts = folder / f"starts-{rank}"
    with starts.open("a") as log:
        log.write("started\n")
    attempt = len(starts.read_text().splitlines())
    barrier = FileBarrier(folder, attempt, rank)
    barrier.wait()
    world = Communicator(RANKS, barrier.wait)
    world.join(rank)
    while True:
        if (attempt, rank) == (1, FAULTY_RANK):
            obey(folder / "order")
        time.sleep(STEP_SECONDS)
        world.all_reduce(PARAMETERS)


if __name__ == "__main__":
    main()
