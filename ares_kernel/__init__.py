"""A sandbox for teaching with Jupyter."""

from ares_kernel.trust.attribution import callback
from ares_kernel.violations.errors import CellCrashed, CellTimeout, LimitExceeded, PolicyViolation
from ares_kernel.watch.limit import time_limit

__all__ = ["CellCrashed", "CellTimeout", "LimitExceeded", "PolicyViolation", "callback", "time_limit"]
