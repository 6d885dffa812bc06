"""What the kernelspec starts."""

import sys

from ares_kernel.supervisor.spawning import KeeperProcess

keeper = KeeperProcess() if sys.platform == "linux" else None

from ares_kernel.supervisor.app import main  # noqa: E402  (the keeper warms up meanwhile)

main(sys.argv[1:], keeper)
