"""Runs a command that sees a tree's files added to the machine's own: graft.py TREE COMMAND...

It needs root. Only the command's mount namespace changes, so that each node of a test can have its own NICs in /sys.
"""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
libc = ctypes.CDLL(None, use_errno=True)


def require(result: int, what: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def mount(source: Path | str, target: Path, kind: bytes | None, flags: int) -> None:
    require(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), f"mount {target}")


def place(entry: Path, folder: Path) -> None:
    target = folder / entry.name
    if entry.is_symlink():
        target.symlink_to(entry.readlink())
    else:
        target.mkdir() if entry.is_dir() else target.touch()
        mount(entry, target, None, MS_BIND | MS_REC)


def graft(tree: Path, onto: Path, scratch: Path) -> None:
    """Nothing can be made in sysfs, so a folder that gains an entry is covered by a copy of itself."""
    added = {}
    for entry in tree.iterdir():
        if entry.is_dir() and not entry.is_symlink() and (onto / entry.name).is_dir():
            graft(entry, onto / entry.name, scratch)
        else:
            added[entry.name] = entry
    if added:
        copy = Path(tempfile.mkdtemp(dir=scratch))
        mount("tmpfs", copy, b"tmpfs", 0)
        for entry in ({entry.name: entry for entry in onto.iterdir()} | added).values():
            place(entry, copy)
        mount(copy, onto, None, MS_BIND | MS_REC)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    require(libc.unshare(CLONE_NEWNS), "make a mount namespace")
    mount("none", Path("/"), None, MS_REC | MS_PRIVATE)
    graft(Path(sys.argv[1]), Path("/"), scratch=Path(sys.argv[1]).parent)
    os.execvp(sys.argv[2], sys.argv[2:])
