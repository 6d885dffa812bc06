"""The entry point that the kernelspec runs."""

import sys

from ares_kernel.supervisor.process.spawning import ForkServerProcess

fork_server = None
if sys.platform == "linux":
    fork_server = ForkServerProcess(is_warm=False)
    fork_server.rooms.fork_ahead()

# The kernel does its imports, and a fork reads the policy, while this process imports the rest.
from ares_kernel.supervisor.startup import begin_reading  # noqa: E402

wait_for_start = begin_reading(sys.argv[1:])

from ares_kernel.supervisor.jupyter.server import main  # noqa: E402

main(wait_for_start(), fork_server)
