"""What the kernelspec starts."""

import gc
import sys

from ares_kernel.supervisor.process.spawning import ForkServerProcess

gc.disable()
fork_server = None
if sys.platform == "linux":
    fork_server = ForkServerProcess(is_warm=False)
    fork_server.rooms.fork_ahead()

# The kernel warms up, and the policy is read, while the rest is imported.
from ares_kernel.supervisor.startup import begin_reading  # noqa: E402

wait_for_start = begin_reading(sys.argv[1:])

from ares_kernel.supervisor.jupyter.server import main  # noqa: E402

gc.freeze()
gc.enable()
main(wait_for_start(), fork_server)
