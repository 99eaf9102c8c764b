"""One of two ranks that time small all-reduces with any libnccl, through ctypes alone.

    all_reduce.py LIBNCCL RANK ID_FILE BATCHES

It prints its figures as JSON, and fails if a sum is wrong.
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

FLOATS, BATCH = 256, 50
FLOAT32, SUM, NON_BLOCKING, THREAD_LOCAL = 7, 0, 1, 1


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def load(path: str) -> Callable[..., None]:
    library = ctypes.CDLL(path)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, name)(*arguments):
            sys.exit(f"{name} failed with {status}")

    return call


def meet(nccl: Callable[..., None], rank: int, id_file: Path) -> c_void_p:
    unique, communicator = UniqueId(), c_void_p()
    if rank == 0:
        nccl("ncclGetUniqueId", byref(unique))
        id_file.with_suffix(".draft").write_bytes(bytes(unique))
        id_file.with_suffix(".draft").rename(id_file)
    while not id_file.exists():
        time.sleep(0.005)
    nccl("ncclCommInitRank", byref(communicator), 2, UniqueId.from_buffer_copy(id_file.read_bytes()), rank)
    return communicator


def main(library: str, rank: int, id_file: Path, batches: int) -> None:
    cuda, nccl = load("libcuda.so.1"), load(library)
    context, stream, source, result, graph, replay = (c_void_p() for _ in range(6))
    host, size = (ctypes.c_float * FLOATS)(*[rank + 1] * FLOATS), c_size_t(FLOATS * 4)
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    cuda("cuStreamCreate", byref(stream), NON_BLOCKING)
    cuda("cuMemAlloc_v2", byref(source), size)
    cuda("cuMemAlloc_v2", byref(result), size)
    cuda("cuMemcpyHtoD_v2", source, host, size)
    communicator = meet(nccl, rank, id_file)

    def enqueue() -> None:
        for _ in range(BATCH):
            nccl("ncclAllReduce", source, result, c_size_t(FLOATS), FLOAT32, SUM, communicator, stream)

    def median_micros(batch: Callable[[], None]) -> float:
        times = []
        for _ in range(batches):
            began = time.perf_counter()
            batch()
            cuda("cuStreamSynchronize", stream)
            times.append(time.perf_counter() - began)
        return statistics.median(times) / BATCH * 1e6

    eager = median_micros(enqueue)
    cuda("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    enqueue()
    cuda("cuStreamEndCapture", stream, byref(graph))
    cuda("cuGraphInstantiateWithFlags", byref(replay), graph, ctypes.c_ulonglong(0))
    in_graph = median_micros(lambda: cuda("cuGraphLaunch", replay, stream))

    cuda("cuMemcpyDtoH_v2", host, result, size)
    if set(host) != {3}:
        sys.exit(f"the sum is {set(host)}, not 3")
    # NCCL does not destroy a communicator while a graph refers to it.
    cuda("cuGraphExecDestroy", replay)
    cuda("cuGraphDestroy", graph)
    nccl("ncclCommDestroy", communicator)
    print(json.dumps({"eager all-reduce, us": eager, "all-reduce in a graph, us": in_graph}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]))
