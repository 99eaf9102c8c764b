"""A stand-in for NCCL on one node. It moves no data, but calls the profiler plugin as NCCL 2.28 does."""

import ctypes
import multiprocessing
import os
import struct
import time
from collections.abc import Callable

COLL, KERNEL_CHANNEL, GROUP_API, COLL_API = 2, 64, 256, 512
KERNEL_STOPPED, GROUP_STARTED, GROUP_ENDED = 22, 23, 24
DESCRIPTOR_BYTES = 112
Pointer, Int = ctypes.c_void_p, ctypes.c_int

NAMES = [ctypes.create_string_buffer(name) for name in (b"AllReduce", b"ncclFloat32", b"RING", b"SIMPLE")]
FUNCTION, DATATYPE, ALGORITHM, PROTOCOL = map(ctypes.addressof, NAMES)


class Communicator:
    """Make it before the ranks are forked. Each then joins it. Ranks that are not forked need a barrier of their own."""

    def __init__(self, ranks: int, barrier: Callable[[], object] | None = None) -> None:
        self.ranks, self.rank, self.sequence = ranks, 0, 0
        self.barrier = barrier or multiprocessing.get_context("fork").Barrier(ranks).wait
        self.context, self.mask = Pointer(), Int()

    def join(self, rank: int) -> None:
        self.rank, os.environ["RANK"] = rank, str(rank)
        table = (ctypes.c_size_t * 5).in_dll(ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"]), "ncclProfiler_v5")
        init = ctypes.CFUNCTYPE(Int, *[Pointer] * 4, *[Int] * 3, Pointer)(table[1])
        self.start_event = ctypes.CFUNCTYPE(Int, Pointer, Pointer, ctypes.c_char_p)(table[2])
        self.stop_event = ctypes.CFUNCTYPE(Int, Pointer)(table[3])
        self.record_state = ctypes.CFUNCTYPE(Int, Pointer, Int, Pointer)(table[4])
        init(ctypes.byref(self.context), 7, ctypes.byref(self.mask), None, 1, self.ranks, rank, None)

    def all_reduce(self, floats: int) -> None:
        group = self.start(GROUP_API, 0, struct.pack("2i", 0, 1))
        self.state(group, GROUP_STARTED)
        call = self.start(COLL_API, group, struct.pack("3Q", FUNCTION, floats, DATATYPE))
        self.stop_event(call)
        self.state(group, GROUP_ENDED)
        fields = struct.pack("2Q16x3Q2B2Q", self.sequence, FUNCTION, floats, 0, DATATYPE, 1, 16, ALGORITHM, PROTOCOL)
        collective = self.start(COLL, call, fields)
        self.stop_event(collective)
        self.stop_event(group)
        self.sequence += 1

        kernel = self.start(KERNEL_CHANNEL, collective, struct.pack("2Q", 0, time.time_ns()))
        self.barrier()
        time.sleep(floats * 1e-9)
        self.state(kernel, KERNEL_STOPPED, time.time_ns())
        self.stop_event(kernel)

    def start(self, kind: int, parent: int, fields: bytes) -> int:
        handle = Pointer()
        descriptor = struct.pack("3Q", kind, parent, self.rank) + fields
        self.start_event(self.context, ctypes.byref(handle), descriptor.ljust(DESCRIPTOR_BYTES, b"\0"))
        return handle.value or 0

    def state(self, handle: int, state: int, argument: int = 0) -> None:
        self.record_state(handle, state, ctypes.byref(ctypes.c_uint64(argument)))
