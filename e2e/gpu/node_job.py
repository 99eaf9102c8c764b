"""One rank of a PyTorch job within one node, under torchrun: node_job.py CASE

Ranks of one node can share a GPU from NCCL 2.30 on. It knows nothing of the profiler.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found]
from decoder import Decoder

RANK, CULPRIT, CASE = int(os.environ["RANK"]), 1, sys.argv[1]
LAPS = itertools.count()
dist = torch.distributed


def wait_for_a_lock() -> None:
    time.sleep(3600)


def repeat(step: Callable[[], None], seconds: float) -> None:
    """The ranks agree when to stop through the store, so that NCCL hears of nothing but the steps."""
    store, ends_at = dist.distributed_c10d._get_default_store(), time.monotonic() + seconds
    for lap in LAPS:
        for _ in range(20):
            step()
            torch.cuda.synchronize()
        if RANK == 0:
            store.set(f"lap {lap}", str(int(time.monotonic() > ends_at)))
        if store.get(f"lap {lap}") == b"1":
            return


def serve() -> None:
    decoder = Decoder(dist.group.WORLD)
    step = decoder.capture() if "graph" in CASE else decoder.step
    repeat(step, 80 if CASE.startswith("busy") else 10)
    if CASE.startswith("idle"):
        time.sleep(100)
    if CASE.endswith("hang"):
        print("the fault begins at", time.time(), flush=True)
        if RANK == CULPRIT:
            wait_for_a_lock()
        repeat(step, 1)


def train() -> None:
    layers = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.Linear(2048, 64)).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        time.sleep(0.14 if CASE == "node-straggler" and RANK == CULPRIT else 0.1)
        optimizer.zero_grad()
        model(torch.randn(8, 2048, device="cuda")).square().mean().backward()
        optimizer.step()

    repeat(step, 10 if CASE == "broadcast-hang" else 45)
    if CASE == "broadcast-hang":
        if RANK == CULPRIT:
            wait_for_a_lock()
        dist.broadcast(torch.ones(1 << 20, device="cuda"), CULPRIT)
        torch.cuda.synchronize()


def use_many_communicators() -> None:
    for group in [dist.new_group() for _ in range(8)]:
        ones = torch.ones(1 << 20, device="cuda")
        dist.all_reduce(ones, group=group)
        assert ones[0].item() == dist.get_world_size()
    time.sleep(2)


if __name__ == "__main__":
    os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_MAX_NCHANNELS="2")
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    serve() if "server" in CASE else use_many_communicators() if CASE == "many-communicators" else train()
    dist.destroy_process_group()
