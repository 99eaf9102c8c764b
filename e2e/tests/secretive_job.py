"""The demo's hung job, with a secret all around its stacks: secretive_job.py --token=SECRET

With no argument, it lists the files that it needs to run.
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.with_name("demo")))
import hung_job
from made_up_nccl import Communicator

PR_SET_PDEATHSIG = 1


def launch(secret: str) -> None:
    """The secret is in a frame's file name, its source line, its argument and a local variable."""
    source = f"def log_in(token):\n    password = {secret!r}; main()\nlog_in({secret!r})"
    exec(compile(source, f"https://example.com/{secret}/launch.py?sig={secret}", "exec"), {"main": hung_job.main})  # noqa: S102


if __name__ == "__main__":
    if len(sys.argv) > 1:
        os.register_at_fork(after_in_child=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL))
        launch(sys.argv[1].removeprefix("--token="))
    else:
        Communicator(1)
        print(*filter(None, (getattr(module, "__file__", None) for module in sys.modules.values())))
