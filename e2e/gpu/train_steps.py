"""One of two ranks that time the steps of a data-parallel PyTorch job: train_steps.py RANK STORE_FILE STEPS"""

import json
import statistics
import sys
import time

import torch  # type: ignore[import-not-found]

WARM_UP_STEPS = 5


def main(rank: int, store: str, steps: int) -> None:
    device = torch.device("cuda:0")
    torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2, device_id=device)
    options = {"batch_first": True, "device": device, "dtype": torch.bfloat16}
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, **options) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(64, 1024, 1024, device=device, dtype=torch.bfloat16)
    times = []
    for _ in range(WARM_UP_STEPS + steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    torch.distributed.destroy_process_group()
    print(json.dumps({"training step, ms": statistics.median(times[WARM_UP_STEPS:]) * 1e3}))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
