"""One of two ranks that time small all-reduces with any libnccl, through ctypes alone.

    all_reduce.py LIBNCCL RANK FOLDER

A turn's work is `eager`, `graph`, or `capture` for a graph that is never replayed.
The ranks meet through the folder, and fail if a sum is wrong.
"""

import ctypes
import functools
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from rank import Turn, take_turns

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


class Rank:
    def __init__(self, library: str, rank: int, folder: Path) -> None:
        self.cuda, self.nccl, self.rank, self.folder = load("libcuda.so.1"), load(library), rank, folder
        context, self.stream, self.source, self.result = (c_void_p() for _ in range(4))
        self.host, self.size = (ctypes.c_float * FLOATS)(*[rank + 1] * FLOATS), c_size_t(FLOATS * 4)
        self.communicators: dict[str, c_void_p] = {}
        self.graphs: dict[Turn, c_void_p] = {}
        self.unused: list[c_void_p] = []
        self.cuda("cuInit", 0)
        self.cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.cuda("cuCtxSetCurrent", context)
        self.cuda("cuStreamCreate", byref(self.stream), NON_BLOCKING)
        self.cuda("cuMemAlloc_v2", byref(self.source), self.size)
        self.cuda("cuMemAlloc_v2", byref(self.result), self.size)
        self.cuda("cuMemcpyHtoD_v2", self.source, self.host, self.size)

    def meet(self, name: str) -> c_void_p:
        unique, communicator, id_file = UniqueId(), c_void_p(), self.folder / f"{name}.id"
        if self.rank == 0:
            self.nccl("ncclGetUniqueId", byref(unique))
            id_file.with_suffix(".draft").write_bytes(bytes(unique))
            id_file.with_suffix(".draft").rename(id_file)
        while not id_file.exists():
            time.sleep(0.005)
        unique = UniqueId.from_buffer_copy(id_file.read_bytes())
        self.nccl("ncclCommInitRank", byref(communicator), 2, unique, self.rank)
        return communicator

    def enqueue(self, communicator: c_void_p) -> None:
        arguments = (self.source, self.result, c_size_t(FLOATS), FLOAT32, SUM, communicator, self.stream)
        for _ in range(BATCH):
            self.nccl("ncclAllReduce", *arguments)

    def capture(self, communicator: c_void_p) -> c_void_p:
        graph, replay = c_void_p(), c_void_p()
        self.cuda("cuStreamBeginCapture_v2", self.stream, THREAD_LOCAL)
        self.enqueue(communicator)
        self.cuda("cuStreamEndCapture", self.stream, byref(graph))
        self.cuda("cuGraphInstantiateWithFlags", byref(replay), graph, ctypes.c_ulonglong(0))
        self.cuda("cuGraphDestroy", graph)
        return replay

    def seconds_of(self, turn: Turn) -> float:
        """Of one all-reduce, in a batch of them."""
        name = turn.communicator
        if name not in self.communicators:
            self.communicators[name] = self.meet(name)
        turn.switch()
        batch = functools.partial(self.enqueue, self.communicators[name])
        if turn.work != "eager":
            if turn not in self.graphs or turn.work == "capture":
                self.unused += [self.graphs[turn]] if turn in self.graphs else []
                self.graphs[turn] = self.capture(self.communicators[name])
            batch = functools.partial(self.cuda, "cuGraphLaunch", self.graphs[turn], self.stream)
        if turn.work == "capture":
            return 0
        began = time.perf_counter()
        batch()
        self.cuda("cuStreamSynchronize", self.stream)
        return (time.perf_counter() - began) / BATCH

    def close(self) -> None:
        self.cuda("cuMemcpyDtoH_v2", self.host, self.result, self.size)
        if set(self.host) != {3}:
            sys.exit(f"the sum is {set(self.host)}, not 3")
        # NCCL does not destroy a communicator while a graph refers to it.
        for replay in [*self.graphs.values(), *self.unused]:
            self.cuda("cuGraphExecDestroy", replay)
        for communicator in self.communicators.values():
            self.nccl("ncclCommDestroy", communicator)


if __name__ == "__main__":
    this = Rank(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    take_turns(this.seconds_of)
    this.close()
