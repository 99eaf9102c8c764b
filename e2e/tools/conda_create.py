"""conda_create.py PREFIX SPEC...

Creates a conda environment from conda-forge with py-rattler, where no conda client is installed.
"""

import asyncio
import sys

import rattler  # type: ignore[import-not-found]  # fetch.sh installs it for this one run


async def create(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
