"""Makes a recording, in the format of e2e/recordings, from the callbacks of a real job."""

import json
import lzma
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BEFORE_THE_TIME = len(b'{"t":')


def build_recorder(folder: Path) -> Path:
    """NCCL unloads a plugin with its last communicator, and this one must keep its file."""
    source, plugin = Path(__file__).with_name("recorder.c"), folder / "recorder.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-Wl,-z,nodelete", source, "-o", plugin], check=True)
    return plugin


def _calls(log: Path) -> Iterator[tuple[int, bytes]]:
    """Each one's time, and the rest of its line. The file is zeros from where its process stopped."""
    with log.open("rb") as file:
        while (line := file.readline(4096)).endswith(b"}\n") and b"\0" not in line:
            time, _, rest = line[BEFORE_THE_TIME:].partition(b",")
            yield int(time), rest


def save(logs: list[Path], ready_at_nanos: int, truth: dict[str, object], folder: Path) -> None:
    """Takes the recorder's file of each rank. Times will count from the first call."""
    zero = min(next(_calls(log))[0] for log in logs)

    def save_rank(rank: int) -> None:
        text = b"".join(b'{"t":%d,%s' % (time - zero, rest) for time, rest in _calls(logs[rank]))
        (folder / f"rank{rank}.jsonl.xz").write_bytes(lzma.compress(text))

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(save_rank, range(len(logs))))
    (folder / "truth.json").write_text(json.dumps(truth | {"readyAtNs": ready_at_nanos - zero}, indent=1) + "\n")
