"""Several nodes on one machine: network namespaces on a bridge, whose wires the kernel's traffic shaper slows."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

WIRE_MBIT = 2000


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)


@dataclass(frozen=True)
class Fabric:
    """Its namespaces are named after `prefix`, so that they meet nobody else's."""

    prefix: str

    @staticmethod
    def address(node: int) -> str:
        return f"10.77.0.{node + 1}"

    def enter(self, node: int) -> list[str]:
        """What to put before a command to run it on a node."""
        return ["nsenter", f"--net=/run/netns/{self.prefix}{node}"]

    def environment(self, rank: int, ranks: int) -> dict[str, str]:
        """What makes PyTorch and NCCL take each rank for a node of its own."""
        return {
            "RANK": str(rank),
            "WORLD_SIZE": str(ranks),
            "MASTER_ADDR": self.address(0),
            "MASTER_PORT": "29500",
            "NCCL_HOSTID": f"node{rank}",
            "NCCL_SOCKET_IFNAME": "eth0",
            "NCCL_IB_DISABLE": "1",
            "OMP_NUM_THREADS": "1",
        }

    def set_link(self, sender: int, receiver: int, mbit: float) -> None:
        _shape(f"{self.prefix}{sender}", "eth0", f"parent 1:1 classid 1:{10 + receiver}", min(mbit, 1), mbit, "change")

    def cut_link(self, sender: int, receiver: int) -> None:
        """Frames go to an address that nobody has, so neither end is told."""
        nobody = "lladdr 02:00:00:00:00:00 nud permanent"
        _run(f"ip -n {self.prefix}{sender} neigh replace {self.address(receiver)} {nobody} dev eth0")


def _shape(namespace: str, device: str, place: str, sure: float, most: float, verb: str = "add") -> None:
    limits = f"rate {sure}mbit ceil {most}mbit burst 128k cburst 128k quantum 65536"
    _run(f"tc -n {namespace} class {verb} dev {device} {place} htb {limits}")


def _add_node(fabric: Fabric, switch: str, node: int, nodes: int, mbit: int) -> None:
    own, port = f"{fabric.prefix}{node}", f"port{node}"
    _run(f"ip -n {switch} link add name {port} type veth peer name eth0 netns {own}")
    _run(f"ip -n {switch} link set {port} master br0 up")
    _run(f"ip -n {own} addr add {fabric.address(node)}/24 dev eth0")
    _run(f"ip -n {own} link set eth0 up")
    _run(f"ip -n {own} link set lo up")
    for namespace, device in ((switch, port), (own, "eth0")):
        _run(f"tc -n {namespace} qdisc add dev {device} root handle 1: htb default 1")
        _shape(namespace, device, "parent 1: classid 1:1", mbit, mbit)
    for peer in range(nodes):
        _shape(own, "eth0", f"parent 1:1 classid 1:{10 + peer}", 1, mbit)
        match = f"u32 match ip dst {fabric.address(peer)} flowid 1:{10 + peer}"
        _run(f"tc -n {own} filter add dev eth0 parent 1: protocol ip {match}")


@contextlib.contextmanager
def fabric(nodes: int, mbit: int = WIRE_MBIT) -> Iterator[Fabric]:
    """Needs root, `ip` and `tc`."""
    made = Fabric(f"ncclscope-{os.getpid()}-")
    switch = f"{made.prefix}switch"
    with contextlib.ExitStack() as cleanup:
        for namespace in (switch, *(f"{made.prefix}{node}" for node in range(nodes))):
            _run(f"ip netns add {namespace}")
            cleanup.callback(_run, f"ip netns del {namespace}")
        _run(f"ip -n {switch} link add name br0 up type bridge")
        for node in range(nodes):
            _add_node(made, switch, node, nodes, mbit)
        yield made


@contextlib.contextmanager
def shared_gpu() -> Iterator[None]:
    """Lets ranks use the one GPU at once, through a private MPS daemon. Without one they take turns."""
    control = shutil.which("nvidia-cuda-mps-control")
    if control is None:
        print("MPS is not installed, so ranks take turns on the GPU", flush=True)
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        subprocess.run([control, "-d"], check=True)
        try:
            yield
        finally:
            subprocess.run([control], input=b"quit\n", check=False, timeout=30)
