"""Compares `ncclscope probe` with iperf3 and NetPIPE on shaped links: accuracy.py NCCLSCOPE

Each rate must be within 3% of iperf3's, the latency within 20% of NetPIPE's, and a default sweep under 10 s.
Needs root, iproute2, iperf3 and netpipe-tcp.
"""

import contextlib
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MBITS = (100, 1000, 5000)
LATENCY_ROUNDS = 7
NEAR, FAR = (f"ncclscope-{os.getpid()}-{name}" for name in ("near", "far"))
FAR_ADDRESS = "10.9.0.2"


def on(namespace: str, command: str) -> list[str]:
    # Latency depends on which CPUs the two ends wake on, so every tool gets the same two.
    cpus = sorted(os.sched_getaffinity(0))
    cpu = cpus[0 if namespace == NEAR else -1]
    return ["taskset", "-c", str(cpu), "nsenter", f"--net=/run/netns/{namespace}", *command.split()]


def run(namespace: str, command: str) -> str:
    return subprocess.run(on(namespace, command), check=True, capture_output=True, text=True).stdout


@contextlib.contextmanager
def serving(command: str) -> Iterator[None]:
    with subprocess.Popen(on(FAR, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not run(FAR, "ss --no-header --listening --tcp") and server.poll() is None:
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


@contextlib.contextmanager
def link(mbit: int) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        for namespace in (NEAR, FAR):
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "del", namespace])
        run(NEAR, f"ip link add eth0 type veth peer name eth0 netns {FAR}")
        for number, namespace in enumerate((NEAR, FAR), 1):
            run(namespace, f"ip address add 10.9.0.{number}/24 dev eth0")
            run(namespace, "ip link set eth0 up")
            run(namespace, f"tc qdisc add dev eth0 root tbf rate {mbit}mbit burst {max(128, mbit // 4)}k latency 50ms")
        yield


def iperf3(flags: str) -> float:
    with serving("iperf3 --server --one-off"):
        printed = run(NEAR, f"iperf3 --client {FAR_ADDRESS} --time 3 --json {flags}")
    return float(json.loads(printed)["end"]["sum_received"]["bits_per_second"])


def netpipe() -> float:
    flags = "-u 8 -p 0 -n 2000"
    with tempfile.TemporaryDirectory() as folder, serving(f"NPtcp {flags}"):
        run(NEAR, f"NPtcp -h {FAR_ADDRESS} {flags} -o {folder}/np.out")
        return statistics.median(float(line.split()[2]) for line in Path(folder, "np.out").read_text().splitlines())


def probe(ncclscope: str, flags: str = "") -> dict[str, float]:
    with serving(f"{ncclscope} probe listen"):
        began = time.monotonic()
        printed = run(NEAR, f"{ncclscope} probe {FAR_ADDRESS} --format json {flags}")
        return dict(json.loads(printed)["measurements"][0], seconds=time.monotonic() - began)


def compare(ncclscope: str, mbit: int) -> bool:
    with link(mbit):
        ours = probe(ncclscope)
        out, back = ours["forwardBitsPerSecond"] / iperf3(""), ours["backwardBitsPerSecond"] / iperf3("--reverse")
        small = "--max-size 8 --stream-for 50ms"
        rounds = [(probe(ncclscope, small)["latencySeconds"], netpipe()) for _ in range(LATENCY_ROUNDS)]
    # Whatever else the machine does can only add to a latency.
    latency, theirs = (min(column) for column in zip(*rounds, strict=True))
    print(
        f"{mbit:5} Mbit/s: {ours['forwardBitsPerSecond'] / 1e6:.1f} Mbit/s; against iperf3 {out - 1:+.1%} out and "
        f"{back - 1:+.1%} back; {latency * 1e6:.1f} us, against NetPIPE {latency / theirs - 1:+.0%}; "
        f"the sweep took {ours['seconds']:.1f} s",
        flush=True,
    )
    return max(abs(out - 1), abs(back - 1)) <= 0.03 and abs(latency / theirs - 1) <= 0.2 and ours["seconds"] < 10


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.environ["NCCLSCOPE_PROBE_SECRET"] = secrets.token_hex(16)
    are_close = [compare(sys.argv[1], mbit) for mbit in MBITS]
    sys.exit(not all(are_close))
