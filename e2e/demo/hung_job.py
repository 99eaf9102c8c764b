"""The demo's second job: four ranks train and evaluate, and then rank 2's data loader gets stuck for good."""

import os
import signal
import time
from pathlib import Path

from made_up_nccl import Communicator

RANKS, PARAMETERS = 4, 1 << 24
STEP_SECONDS = 0.08
EVALUATES_AT, STUCK_RANK, STUCK_AT = 20, 2, 40


def read_shard(rank: int, step: int) -> None:
    if (rank, step) == (STUCK_RANK, STUCK_AT):
        time.sleep(600)


def next_batch(rank: int, step: int) -> None:
    read_shard(rank, step)


def evaluate(world: Communicator) -> None:
    segment = Path(os.environ["NCCL_SCOPE_DIR"], "segment")
    segment.write_text("evaluation")
    for _ in range(20):
        time.sleep(STEP_SECONDS)
        world.all_reduce(1)
    segment.write_text("")


def train(world: Communicator) -> None:
    for step in range(STUCK_AT + 1):
        next_batch(world.rank, step)
        time.sleep(STEP_SECONDS)
        world.all_reduce(PARAMETERS)
        if step == EVALUATES_AT:
            evaluate(world)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    world = Communicator(RANKS)
    for rank in range(RANKS):
        if os.fork() == 0:
            world.join(rank)
            return train(world)
    for _ in range(RANKS):
        os.wait()


if __name__ == "__main__":
    main()
