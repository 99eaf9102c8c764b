"""One rank of a tensor-parallel server: serving_worker.py CASE RANK RANKS FOLDER

It knows nothing of the profiler. As with Ray, no variable gives it a rank. A request is a number of tokens, of which
the first is computed eagerly and the others by a CUDA graph. A request for none ends it.
"""

import os
import sys
import time
from multiprocessing.connection import Client

import torch  # type: ignore[import-not-found]
from decoder import Decoder

CASE, RANK, RANKS, FOLDER = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
DEVICE = torch.device("cuda:0")
STUCK_RANK, STUCK_AT_REQUEST, STUCK_SECONDS = 1, 10, 100
dist = torch.distributed


def wait_for_a_lock() -> None:
    time.sleep(STUCK_SECONDS)


def serve() -> None:
    decoder = Decoder(dist.group.WORLD)
    # A server has a graph for each size of batch, and may never replay some.
    decode, _unused = decoder.capture(), decoder.capture()
    front = Client(f"{FOLDER}/front")
    front.send(RANK)

    def next_request() -> int:
        if CASE != "waiting-in-nccl":
            return int(front.recv())
        tokens = torch.tensor([front.recv() if RANK == 0 else 0], device=DEVICE)
        dist.broadcast(tokens, 0)
        return int(tokens.item())

    for number, tokens in enumerate(iter(next_request, 0)):
        if (CASE, RANK, number) == ("stuck-worker", STUCK_RANK, STUCK_AT_REQUEST):
            wait_for_a_lock()
        for token in range(tokens):
            decode() if token > 0 else decoder.step()
            torch.cuda.synchronize()
        if RANK == 0:
            front.send(tokens)


if __name__ == "__main__":
    if CASE == "one-node":
        os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_MAX_NCHANNELS="2")
    else:
        os.environ["NCCL_HOSTID"] = f"node{RANK}"
    dist.init_process_group("nccl", f"file://{FOLDER}/store", rank=RANK, world_size=RANKS, device_id=DEVICE)
    # The graphs go when this returns. NCCL would wait for them before it destroys their communicator.
    serve()
    dist.destroy_process_group()
