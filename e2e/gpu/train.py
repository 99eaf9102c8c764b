"""One rank of a small data-parallel PyTorch job, which knows nothing of the profiler: train.py SECONDS READY_FILE

It aborts or revokes its communicator once a file such as `abort-2`, for rank 2, appears beside the other.
"""

import ctypes
import sys
import threading
import time
from pathlib import Path

import torch  # type: ignore[import-not-found]


def give_up_when_told(ready: Path) -> None:
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cuda"))
    abort, revoke = (ready.with_name(f"{verb}-{torch.distributed.get_rank()}") for verb in ("abort", "revoke"))
    while not abort.exists() and not revoke.exists():
        time.sleep(0.1)
    if abort.exists():
        backend.abort()
    else:
        print(
            "revoked:", ctypes.CDLL("libnccl.so.2").ncclCommRevoke(ctypes.c_void_p(backend._comm_ptr()), 0), flush=True
        )


def main(seconds: float, ready: Path) -> None:
    device = torch.device("cuda:0")
    torch.cuda.set_device(device)
    torch.distributed.init_process_group("nccl", device_id=device)
    layers = [torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device), bucket_cap_mb=12)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(torch.randn(8, 128, 512, device=device)).square().mean().backward()
        optimizer.step()

    step()
    torch.distributed.barrier()
    ready.touch()
    threading.Thread(target=give_up_when_told, args=[ready], daemon=True).start()
    ends_at, is_over = time.monotonic() + seconds, torch.zeros(1, device=device)
    while not is_over.item():
        step()
        torch.distributed.all_reduce(is_over.fill_(time.monotonic() > ends_at))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(float(sys.argv[1]), Path(sys.argv[2]))
