"""Replaces a policy's grants with the minimal set that was observed, and keeps its settings."""

import math
import re
from collections.abc import Collection, Iterator

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.cli.learn.editing import Address, entry_name
from ares_kernel.cli.learn.needs import Needs
from ares_kernel.cli.learn.observation import Observation, Usage
from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.model import Allow, CellPolicy, Limits, Policy
from ares_kernel.policy.writing import flow
from ares_kernel.util.models import KeyPath

# Matches the comments that `PolicyUpdate` writes. The next run replaces them.
OWN_COMMENT = re.compile(
    r"(.+\.ipynb, )?cell \d+|the slowest cell took [\d.]+ s|\d+ MB were used|Learned from .+\.ipynb'?\."
)
_HEADROOM = 4  # a learned limit is at least this multiple of the measured peak
_MIN_HEADROOM = 2  # the instructor's limit is kept if it is at least this multiple of the peak


class PolicyUpdate:
    """The new policy, the comments for its lines, and a description of the changes to the instructor's file."""

    def __init__(
        self, old: Policy, old_keys: Collection[KeyPath], seen: Observation, configs: list[SandboxConfig]
    ) -> None:
        self._old_keys = old_keys
        self.limit_keys: list[KeyPath] = []  # these are written even if the learned value equals the default
        self._folders = [config.folder for config in configs]
        self._has_trusted_code = any(config.has_trusted_code for config in configs)
        self.comments: dict[Address, str] = {}
        self.changes: list[str] = []
        tree = self._part(old, seen.usage[None], ())
        named = {name: part.tree(with_defaults=False) for name, part in old.policies.items()}
        for name, usage in seen.usage.items():
            if name is not None and (usage.peaks or name not in named):
                named[name] = self._part(old.policies.get(name, CellPolicy()), usage, ("policies", name))
        if named:
            tree["policies"] = named
        self.policy = Policy.checked(tree)

    def _part(self, old: CellPolicy, usage: Usage, at: Address) -> dict[str, object]:
        usage.student.merge_files(*self._folders)
        usage.student.subtract(Needs())
        usage.trusted.merge_files(*self._folders)
        usage.trusted.subtract(usage.student)
        part = old.tree(with_defaults=False)
        part.pop("allow", None)
        if allow := self._allow(old.allow, usage.student, (*at, "allow")):
            part["allow"] = allow
        part["limits"] = self._limits(old.limits, usage.peaks, (*at, "limits"))
        if self._has_trusted_code:
            allow = self._allow(old.trusted.allow, usage.trusted, (*at, "trusted", "allow"))
            # The empty lists replace the default rights of trusted code.
            part.setdefault("trusted", {})["allow"] = {"files": [], "threads": [], **allow}
        return part

    def _allow(self, old: Allow, needs: Needs, at: Address) -> dict[str, list[object]]:
        allow: dict[str, list[object]] = {} if old.stdlib is None else {"stdlib": list(old.stdlib)}
        for domain, grant, cell in needs.grants():
            allow.setdefault(domain, []).append(grant)
            self.comments.setdefault((*at, domain, entry_name(grant)), cell)
        self.changes += _removals(old, Allow.checked(allow), at)
        return allow

    def _limits(self, old: Limits, peaks: dict[str, float], at: Address) -> dict[str, float]:
        limits: dict[str, float] = old.tree(with_defaults=False, explicit=self._old_keys, at=at)
        for name, peak in peaks.items():
            self.limit_keys.append((*at, name))
            if name in limits and limits[name] >= peak * _MIN_HEADROOM:
                continue
            if name in limits:
                self.changes.append(f"Raised {'.'.join(at)}.{name}: your solution uses more than half of the old limit")
            limits[name] = _rounded_up(peak, LIMITS[name].least_learned)
        if "timeout" in peaks:
            self.comments[(*at, "timeout")] = f"the slowest cell took {peaks['timeout']:.1f} s"
            self.comments[(*at, "memory")] = f"{peaks['memory'] / 10**6:.0f} MB were used"
        return limits


def _removals(old: Allow, new: Allow, at: Address) -> Iterator[str]:
    kept = new.tree()
    for domain, grants in old.tree().items():
        if gone := [flow(grant) for grant in grants or () if grant not in kept[domain]]:
            yield f"Removed from {'.'.join(at)}.{domain}: {', '.join(gone)}"


def _rounded_up(value: float, least: int) -> int:
    wanted = max(least, math.ceil(value * _HEADROOM))
    step: int = 10 ** (len(str(wanted)) - 1)
    return math.ceil(wanted / step) * step
