"""One of two ranks that time the steps of a data-parallel PyTorch job, one a turn: train_steps.py RANK FOLDER"""

import sys
import time

import torch  # type: ignore[import-not-found]
from rank import Turn, take_turns

WARM_UP_STEPS = 5


def main(rank: int, folder: str) -> None:
    device = torch.device("cuda:0")
    torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2, device_id=device)
    options = {"batch_first": True, "device": device, "dtype": torch.bfloat16}
    layers = [torch.nn.TransformerEncoderLayer(512, 8, 2048, **options) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(48, 1024, 512, device=device, dtype=torch.bfloat16)

    def step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    def seconds_of(turn: Turn) -> float:
        turn.switch()
        return step()

    for _ in range(WARM_UP_STEPS):
        step()
    take_turns(seconds_of)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
