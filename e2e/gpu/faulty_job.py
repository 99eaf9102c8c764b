"""One rank of a small PyTorch job that goes wrong in a named way, under torchrun: faulty_job.py FAULT

It knows nothing of the profiler. Each rank passes for a node of its own, so that all can share one GPU.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import timedelta

import torch  # type: ignore[import-not-found]

RANK, RANKS, CULPRIT = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 1
FAULT = sys.argv[1]
FAULT_STEP = 60
LOADING_SECONDS, DELAY_SECONDS, LONG_PAUSE_SECONDS, SECONDS_AFTER = 0.2, 0.3, 72, 45
dist = torch.distributed


def wait_for_storage() -> None:
    time.sleep(3600)


def write_for(seconds: float, rest: float) -> None:
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        ends_at = time.monotonic() + seconds
        while time.monotonic() < ends_at:
            os.pwrite(file.fileno(), bytes(1 << 20), 0)
            os.fsync(file.fileno())
            time.sleep(rest)


def evaluate(model: torch.nn.Module, seconds: float) -> None:
    ends_at = time.monotonic() + seconds
    with torch.no_grad():
        while time.monotonic() < ends_at:
            batch = torch.randn(20_000, 512)
            model(batch.cuda()).square().mean().item()
            sorted(batch[:, 0].tolist())


def compete_for_the_cpu() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for _ in range(3):
        subprocess.Popen(["timeout", str(SECONDS_AFTER), sys.executable, "-c", "while True: pass"])


def go_wrong(model: torch.nn.Module) -> None:
    """Once, on every rank."""
    is_culprit = RANK == CULPRIT
    match FAULT:
        case "stuck-loader" | "watchdog" if is_culprit:
            wait_for_storage()
        case "extra-all-reduce" if is_culprit:
            dist.all_reduce(torch.ones(1, device="cuda"))
        case "new-communicator":
            if is_culprit:
                wait_for_storage()
            dist.barrier(dist.new_group(list(range(RANKS))))
        case "both-send":
            in_order = [dist.send, dist.recv] if is_culprit else [dist.recv, dist.send]
            for call in (*in_order, dist.send, dist.recv):
                call(torch.ones(1 << 25, device="cuda"), 1 - RANK)
        case "no-root":
            dist.broadcast(torch.ones(1 << 20, device="cuda"), (RANK + 1) % RANKS)
        case "all-stuck":
            time.sleep(LONG_PAUSE_SECONDS)
        case "checkpoint" if is_culprit:
            write_for(LONG_PAUSE_SECONDS, rest=0.2)
        case "evaluation" if is_culprit:
            evaluate(model, LONG_PAUSE_SECONDS)
        case "SIGSTOP" | "SIGKILL" | "SIGSEGV" if is_culprit:
            signal.raise_signal(signal.Signals[FAULT])
        case "exception" if is_culprit:
            raise ValueError("a bad sample")
        case "gpu-error" if is_culprit:
            torch.ones(4, device="cuda")[torch.tensor([7], device="cuda")].item()
        case "cancelled" if is_culprit:
            os.kill(os.getppid(), signal.SIGTERM)
        case "busy-cpu" if is_culprit:
            compete_for_the_cpu()
    torch.cuda.synchronize()


def next_batch(step: int) -> torch.Tensor:
    is_late = step >= FAULT_STEP
    match FAULT:
        case "all-slow" if is_late:
            time.sleep(DELAY_SECONDS)
        case "in-turn" if is_late and step % RANKS == RANK:
            time.sleep(DELAY_SECONDS)
        case "slow-disk" if is_late and RANK == CULPRIT:
            write_for(DELAY_SECONDS, rest=0)
        case "busy-cpu":
            sum(range(5_000_000))
        case "larger-batch":
            matrix = torch.ones(8192, 8192, device="cuda", dtype=torch.bfloat16)
            for _ in range(150 if is_late else 50):
                matrix @ matrix
            return torch.randn(8, 512, device="cuda")
    time.sleep(LOADING_SECONDS)
    return torch.randn(8, 512, device="cuda")


def serve() -> None:
    """Tensor-parallel decoding under a steady load, and then no request for a long time."""
    activations = torch.ones(128, 4096, device="cuda", dtype=torch.bfloat16)
    for _ in range(60):
        for _ in range(32):
            dist.all_reduce(activations)
        torch.cuda.synchronize()
        time.sleep(0.03)
    time.sleep(LONG_PAUSE_SECONDS)


def train() -> None:
    if FAULT == "first-barrier" and RANK == CULPRIT:
        wait_for_storage()
    dist.barrier()
    layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 64)).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    step, ends_at, is_over = 0, float("inf"), torch.zeros(1 << 16, device="cuda")
    while not is_over[0].item():
        if step == FAULT_STEP:
            print("the fault begins at", time.time(), flush=True)
            ends_at = time.monotonic() + SECONDS_AFTER
            go_wrong(layers)
        optimizer.zero_grad()
        model(next_batch(step)).square().mean().backward()
        optimizer.step()
        dist.all_reduce(is_over.fill_(time.monotonic() > ends_at))
        step += 1


if __name__ == "__main__":
    os.environ["NCCL_HOSTID"] = f"node{RANK}"
    # Otherwise the watchdog lets a minute pass before it ends the rank.
    os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "1000"
    timeout = timedelta(seconds=25 if FAULT == "watchdog" else 600)
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"), timeout=timeout)
    serve() if FAULT == "idle-server" else train()
    dist.destroy_process_group()
