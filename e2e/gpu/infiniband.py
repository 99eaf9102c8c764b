"""Several nodes on one machine, joined by the stand-in for libibverbs in verbs/."""

import contextlib
import ctypes
import itertools
import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nic_files

HERE = Path(__file__).parent
LATENCY_NANOS = 3000
COUNT_EVERY_SECONDS = 0.05


def build(folder: Path) -> ctypes.CDLL:
    subprocess.run(["bash", HERE / "verbs/build.sh", folder], check=True)
    library = ctypes.CDLL(str(folder / "libibverbs.so.1"), use_errno=True)
    pointer, number, rate = ctypes.c_void_p, ctypes.c_int, ctypes.c_double
    library.fabric_create.argtypes, library.fabric_create.restype = [ctypes.c_char_p, ctypes.c_int64], pointer
    library.fabric_add_nic.argtypes = [pointer, number, ctypes.c_char_p, rate]
    library.fabric_set_nic.argtypes = [pointer, number, rate]
    library.fabric_set_link.argtypes = [pointer, number, number, rate]
    library.fabric_bytes_carried.argtypes = [pointer, number, ctypes.c_bool]
    library.fabric_bytes_carried.restype = ctypes.c_uint64
    return library


@dataclass(frozen=True)
class Infiniband:
    """NCCL splits each chunk evenly over a node's NICs. A fault's `mbit` is what they then carry together."""

    library: ctypes.CDLL
    fabric: int
    file: Path
    folder: Path
    nics_per_node: int
    nic_mbit: int

    def root(self, node: int) -> Path:
        return self.folder / f"node{node}"

    def nics(self, node: int) -> range:
        return range(node * self.nics_per_node, (node + 1) * self.nics_per_node)

    def enter(self, node: int) -> list[str]:
        """What to put before a command to run it on a node."""
        return [sys.executable, str(HERE / "graft.py"), str(self.root(node))]

    def environment(self, node: int) -> dict[str, str]:
        libraries = [str(Path(self.library._name).parent), os.environ.get("LD_LIBRARY_PATH")]
        return {
            "VERBS_FABRIC": str(self.file),
            "VERBS_NODE": str(node),
            "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
            "NCCL_HOSTID": f"node{node}",
            "NCCL_SOCKET_IFNAME": "lo",
            # So that a failure is not a silent fall to sockets.
            "NCCL_NET": "IB",
            "NCCL_NET_PLUGIN": "none",
            # NCCL 2.28.9 crashes if it is left to choose a GIN type for a device that libmlx5 does not know.
            "NCCL_GIN_TYPE": "2",
            # The stand-in cannot reach the GPU's memory, nor store the 128 bytes of an LL128 line at once.
            "NCCL_NET_GDR_LEVEL": "LOC",
            "NCCL_GDR_FLUSH_DISABLE": "1",
            "NCCL_PROTO": "^LL128",
        }

    def set_link(self, sender: int, receiver: int, mbit: float = math.inf) -> None:
        """At 0 it carries nothing in either direction, and NCCL gives up after 34 s."""
        for pair in itertools.product(self.nics(sender), self.nics(receiver)):
            self.library.fabric_set_link(self.fabric, *pair, mbit * 1e6 / self.nics_per_node)

    def set_nic(self, node: int, mbit: float = math.inf) -> None:
        """Only the node's first NIC is slowed, and its port still shows the full rate."""
        own_mbit = min(mbit / self.nics_per_node, self.nic_mbit)
        self.library.fabric_set_nic(self.fabric, self.nics(node)[0], own_mbit * 1e6)

    def count_traffic(self, node: int) -> None:
        for number, nic in enumerate(self.nics(node)):
            sent, received = (self.library.fabric_bytes_carried(self.fabric, nic, way) for way in (True, False))
            nic_files.count_traffic(self.root(node), number, sent, received)


@contextlib.contextmanager
def infiniband(library: ctypes.CDLL, nodes: int, nics_per_node: int, nic_mbit: int) -> Iterator[Infiniband]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory, tempfile.TemporaryDirectory() as folder:
        file = Path(memory) / "fabric"
        if not (fabric := library.fabric_create(bytes(file), LATENCY_NANOS)):
            raise OSError(ctypes.get_errno(), f"cannot make {file}")
        made = Infiniband(library, fabric, file, Path(folder), nics_per_node, nic_mbit)
        for node, number in itertools.product(range(nodes), range(nics_per_node)):
            if library.fabric_add_nic(fabric, node, nic_files.name_of(number).encode(), nic_mbit * 1e6) < 0:
                raise ValueError(f"the stand-in has no room for {nodes} nodes of {nics_per_node} NICs")
            nic_files.add_nic(made.root(node), number, nic_mbit)

        def count() -> None:
            while not is_over.wait(COUNT_EVERY_SECONDS):
                for node in range(nodes):
                    made.count_traffic(node)

        is_over, counter = threading.Event(), threading.Thread(target=count)
        counter.start()
        try:
            yield made
        finally:
            is_over.set()
            counter.join()
            library.fabric_close(ctypes.c_void_p(fabric))
