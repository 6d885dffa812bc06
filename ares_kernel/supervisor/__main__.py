"""What the kernelspec starts."""

import sys

from ares_kernel.supervisor.process.spawning import ForkServerProcess

fork_server = None
if sys.platform == "linux":
    fork_server = ForkServerProcess(is_warm=False)
    fork_server.rooms.fork_ahead()

# The kernel warms up, and the policy is read, while the rest is imported.
from ares_kernel.supervisor.startup import begin_reading  # noqa: E402

wait_for_start = begin_reading(sys.argv[1:])

from ares_kernel.supervisor.jupyter.server import main  # noqa: E402

main(wait_for_start(), fork_server)
