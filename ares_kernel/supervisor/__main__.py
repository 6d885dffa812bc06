"""What the kernelspec starts."""

import gc
import sys

from ares_kernel.supervisor.spawning import KeeperProcess

gc.disable()
keeper = KeeperProcess() if sys.platform == "linux" else None

from ares_kernel.supervisor.app import main  # noqa: E402  (the keeper warms up meanwhile)

gc.freeze()
gc.enable()
main(sys.argv[1:], keeper)
