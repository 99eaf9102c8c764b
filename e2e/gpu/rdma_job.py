"""One rank of a small PyTorch job that checks its own sums, under torchrun: rdma_job.py WORKLOAD FOLDER

It knows nothing of the profiler. After a first step it writes its process id to `ready-RANK` in the folder. It is
late by the milliseconds in `slow-RANK`, and ends once `stop` is there. Each rank can make the others' data, and so
knows the true sums.
"""

import copy
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import torch  # type: ignore[import-not-found]

RANK, RANKS, RANKS_PER_NODE = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
DEVICE = torch.device("cuda:0")
LOADING_SECONDS = 0.1
dist = torch.distributed

# A step's results, each with what it should be.
Checks = list[tuple[torch.Tensor, torch.Tensor]]
Step = Callable[[int], Checks]


def data(step: int, rank: int, *shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(step * 1000 + rank))


def layers(count: int, width: int) -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(width, width, bias=False) for _ in range(count))).to(DEVICE)


def gradients(model: torch.nn.Module, batch: torch.Tensor) -> list[torch.Tensor]:
    model.zero_grad()
    model(batch).square().mean().backward()
    return [weight.grad for weight in model.parameters()]


def own_group(groups: Sequence[range]) -> tuple[range, torch.distributed.ProcessGroup]:
    made = [(ranks, dist.new_group(list(ranks))) for ranks in groups]
    return next((ranks, group) for ranks, group in made if RANK in ranks)


def across_nodes() -> tuple[range, torch.distributed.ProcessGroup]:
    return own_group([range(first, RANKS, RANKS_PER_NODE) for first in range(RANKS_PER_NODE)])


def ddp(ranks: range = range(RANKS), group: torch.distributed.ProcessGroup | None = None) -> Step:
    whole = layers(2, 2048)
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole), process_group=group, bucket_cap_mb=16)

    def step(number: int) -> Checks:
        wanted = gradients(whole, torch.cat([data(number, rank, 2, 2048) for rank in ranks]))
        return list(zip(gradients(model, data(number, RANK, 2, 2048)), wanted, strict=True))

    return step


def fsdp() -> Step:
    whole = layers(2, 2048)
    model, mesh = copy.deepcopy(whole), dist.device_mesh.init_device_mesh(DEVICE.type, (RANKS,))
    for part in [*model, model]:
        import_module("torch.distributed.fsdp").fully_shard(part, mesh=mesh)

    def step(number: int) -> Checks:
        wanted = gradients(whole, torch.cat([data(number, rank, 2, 2048) for rank in range(RANKS)]))
        shards = gradients(model, data(number, RANK, 2, 2048))
        return [(shard.to_local(), full.chunk(RANKS)[RANK]) for shard, full in zip(shards, wanted, strict=True)]

    return step


def pipeline() -> Step:
    """Two replicas: rank R is stage R // 2 of replica R % 2."""
    stage, stages, shape, micro_batches = RANK // 2, RANKS // 2, (1 << 16, 16), range(4)
    _, group = own_group([range(first, first + 2) for first in range(0, RANKS, 2)])
    whole = layers(stages, shape[1])
    model = copy.deepcopy(whole[stage])

    def received(sender: int) -> torch.Tensor:
        dist.recv(tensor := torch.empty(shape, device=DEVICE), sender)
        return tensor

    def step(number: int) -> Checks:
        batches = [data(number, replica, len(micro_batches), *shape) for replica in range(2)]
        wanted = gradients(whole, torch.cat(batches))[stage] * 2 * len(micro_batches)
        model.zero_grad()
        kept = []
        for index in micro_batches:
            given = (received(RANK - 2) if stage > 0 else batches[RANK][index].clone()).requires_grad_()
            kept.append((given, result := model(given)))
            if stage < stages - 1:
                dist.send(result.detach(), RANK + 2)
        for given, result in kept:
            result.backward(received(RANK + 2)) if stage < stages - 1 else result.square().mean().backward()
            if stage > 0:
                dist.send(given.grad, RANK - 2)
        dist.all_reduce(model.weight.grad, group=group)
        return [(model.weight.grad, wanted)]

    return step


def moe() -> Step:
    """Tokens go to their experts and come back. Rank 0's expert gets twice as many as the others."""
    sends = [(1 << 20) * (2 if expert == 0 else 1) for expert in range(RANKS)]
    receives = [sends[RANK]] * RANKS

    def step(number: int) -> Checks:
        tokens, routed = data(number, RANK, sum(sends)), torch.empty(sum(receives), device=DEVICE)
        dist.all_to_all_single(routed, tokens, receives, sends)
        dist.all_to_all_single(returned := torch.empty_like(tokens), routed + RANK, sends, receives)
        return [(returned, torch.cat([part + expert for expert, part in enumerate(tokens.split(sends))]))]

    return step


def hybrid() -> Step:
    """Tensor parallelism within each node, and data parallelism across them."""
    ranks, group = own_group([range(first, first + RANKS_PER_NODE) for first in range(0, RANKS, RANKS_PER_NODE)])
    train = ddp(*across_nodes())

    def step(number: int) -> Checks:
        dist.all_reduce(activations := data(number, RANK, 1 << 20), group=group)
        return [(activations, sum(data(number, rank, 1 << 20) for rank in ranks)), *train(number)]

    return step


def main(workload: str, folder: Path) -> None:
    torch.cuda.set_device(DEVICE)
    # With no device named, a communicator is made only when it is first used.
    dist.init_process_group("nccl")
    # The replicas of a node share its NIC, but no communicator.
    ranks, group = across_nodes() if workload == "replicas" else (range(RANKS), None)
    others = {"fsdp": fsdp, "pipeline": pipeline, "moe": moe, "hybrid": hybrid}
    step = ddp(ranks, group) if workload in ("ddp", "replicas") else others[workload]()
    slow, is_over = folder / f"slow-{RANK}", torch.zeros(1, device=DEVICE)
    for number in itertools.count():
        time.sleep(LOADING_SECONDS + (float(slow.read_text() or 0) / 1000 if slow.exists() else 0))
        for result, wanted in step(number):
            if not (result - wanted).abs().max() <= 1e-3 * wanted.abs().max():
                (folder / f"wrong-sum-{RANK}").touch()
                sys.exit(f"rank {RANK} has a wrong sum in step {number}")
        dist.all_reduce(is_over.fill_((folder / "stop").exists()), group=group)
        if is_over.item():
            break
        if number == 0:
            (folder / f"ready-{RANK}").write_text(str(os.getpid()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
