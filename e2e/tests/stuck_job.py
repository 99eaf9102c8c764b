"""Three ranks that call the plugin as NCCL does, of which the last never makes its first call: stuck_job.py SECONDS [RANK]

Each exits with 1 if it could tell that it was inspected, by a signal or by a child to wait for.
"""

import ctypes
import os
import signal
import struct
import sys
import time

RANKS = 3
GROUP_API, COLL_API = 256, 512
Pointer = ctypes.c_void_p


def load_next_shard(seconds: float) -> None:
    time.sleep(seconds)


def run_rank(rank: int, seconds: float) -> bool:
    signals = []
    signal.signal(signal.SIGCHLD, lambda number, _: signals.append(number))
    table = (ctypes.c_size_t * 3).in_dll(ctypes.CDLL(os.environ["NCCL_PROFILER_PLUGIN"]), "ncclProfiler_v5")
    init = ctypes.CFUNCTYPE(ctypes.c_int, *[Pointer] * 4, *[ctypes.c_int] * 3, Pointer)(table[1])
    start = ctypes.CFUNCTYPE(ctypes.c_int, Pointer, Pointer, ctypes.c_char_p)(table[2])
    context, group, call, mask = Pointer(), Pointer(), Pointer(), ctypes.c_int()
    init(ctypes.byref(context), 7, ctypes.byref(mask), None, 1, RANKS, rank, None)
    if rank == RANKS - 1:
        load_next_shard(seconds)
        return not signals

    names = [ctypes.create_string_buffer(name) for name in (b"AllReduce", b"ncclFloat32")]
    function, datatype = map(ctypes.addressof, names)
    start(context, ctypes.byref(group), struct.pack("Q104x", GROUP_API))
    start(context, ctypes.byref(call), struct.pack("6Q64x", COLL_API, group.value or 0, 0, function, 1, datatype))
    ends_at = time.monotonic() + seconds
    while time.monotonic() < ends_at:
        try:
            os.waitpid(-1, os.WNOHANG)
            return False
        except ChildProcessError:
            time.sleep(0.05)
    return not signals


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(not run_rank(int(sys.argv[2]), float(sys.argv[1])))
    for number in range(RANKS):
        if os.fork() == 0:
            os.environ["RANK"] = str(number)
            sys.exit(not run_rank(number, float(sys.argv[1])))
    sys.exit(sum(os.wait()[1] for _ in range(RANKS)) > 0)
