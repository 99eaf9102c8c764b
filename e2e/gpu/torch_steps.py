"""One of two ranks that time the steps of PyTorch jobs, one a turn: torch_steps.py RANK FOLDER

A turn's work is `training`, `decoding eager` or `decoding graph`.
"""

import gc
import sys
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found]
from decoder import Decoder
from rank import Turn, take_turns

WARM_UP_STEPS = 3


def training(group: torch.distributed.ProcessGroup) -> Callable[[], None]:
    options = {"batch_first": True, "device": "cuda", "dtype": torch.bfloat16}
    layers = torch.nn.Sequential(*[torch.nn.TransformerEncoderLayer(512, 8, 2048, **options) for _ in range(4)])
    model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group, bucket_cap_mb=4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(24, 1024, 512, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def main(rank: int, folder: str) -> None:
    device = torch.device("cuda:0")
    torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2, device_id=device)
    decoder = Decoder(torch.distributed.group.WORLD)
    steps: dict[Turn, Callable[[], None]] = {}

    def prepare(turn: Turn) -> Callable[[], None]:
        group = decoder.group = torch.distributed.new_group(device_id=device)
        turn.switch()

        def decode() -> None:
            decoder.group = group
            decoder.step()

        step = training(group) if turn.work == "training" else decode if "eager" in turn.work else decoder.capture()
        for _ in range(WARM_UP_STEPS):
            step()
        torch.cuda.synchronize()
        return step

    def seconds_of(turn: Turn) -> float:
        if turn not in steps:
            steps[turn] = prepare(turn)
        turn.switch()
        began = time.perf_counter()
        steps[turn]()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    take_turns(seconds_of)
    # NCCL does not destroy a communicator while a graph refers to it.
    steps.clear()
    gc.collect()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
