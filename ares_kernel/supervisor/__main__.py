"""The entry point that the kernelspec runs."""

import gc
import sys

from ares_kernel.supervisor.process.spawning import ForkServerProcess

gc.disable()  # during the imports, as in the fork server
fork_server = None
if sys.platform == "linux":
    fork_server = ForkServerProcess(is_warm=False)
    fork_server.rooms.fork_ahead()

# The kernel does its imports, and a fork reads the policy, while this process imports the rest.
from ares_kernel.supervisor.startup import begin_reading  # noqa: E402

wait_for_start = begin_reading(sys.argv[1:])

from ares_kernel.supervisor.server import main  # noqa: E402

gc.freeze()
gc.enable()
main(wait_for_start(), fork_server)
