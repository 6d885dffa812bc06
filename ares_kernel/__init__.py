"""A sandbox for teaching with Jupyter."""

import importlib

from ares_kernel.debug_log import set_up_log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ares_kernel.programs.api import run_cell
    from ares_kernel.rules.api import check_rules, code_rules
    from ares_kernel.trust.attribution import callback
    from ares_kernel.violations.errors import CellCrashed, CellTimeout, LimitExceeded, PolicyViolation, RuleBroken
    from ares_kernel.watch.limit import time_limit

__all__ = [
    "CellCrashed",
    "CellTimeout",
    "LimitExceeded",
    "PolicyViolation",
    "RuleBroken",
    "callback",
    "check_rules",
    "code_rules",
    "run_cell",
    "time_limit",
]
_HOMES = {
    "callback": "trust.attribution",
    "check_rules": "rules.api",
    "code_rules": "rules.api",
    "run_cell": "programs.api",
    "time_limit": "watch.limit",
}

set_up_log()


def __getattr__(name: str) -> object:
    """On first use, because every kernel's start passes through here."""
    if name not in __all__:
        raise AttributeError(f"module 'ares_kernel' has no attribute {name!r}")
    home = _HOMES.get(name, "violations.errors")
    module = importlib.import_module(f"ares_kernel.{home}")
    if name == "run_cell":
        module.follow_notebook()  # on a stock kernel, nothing else records which cell ran which text
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
