"""Writes a policy in the short form that people write."""

from collections.abc import Collection, Mapping

import yaml

from ares_kernel.policy.limits import LIMITS
from ares_kernel.policy.model import Policy
from ares_kernel.util.models import KeyPath


def flow(entry: object) -> str:
    """Formats a policy entry on one line."""
    return yaml.safe_dump([entry], default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6)[1:-2]


def as_data(
    policy: Policy, all_limits: bool = False, explicit: Collection[KeyPath] = (), omitted: Collection[str] = ()
) -> dict[str, object]:
    """Returns the policy as plain data. Keys with their default value are omitted, unless they are `explicit`.

    `omitted` names the limits to leave out in any case.
    """
    data = policy.tree(with_defaults=False, explicit=explicit)
    if all_limits:
        data["limits"] = policy.limits.tree()
    for part in (data, *data.get("policies", {}).values()):
        if limits := part.get("limits"):
            part["limits"] = {key: LIMITS[key].in_file(limits[key]) for key in limits if key not in omitted}
    return {"version": policy.version} | data


def as_yaml(
    policy: Policy, all_limits: bool = False, explicit: Collection[KeyPath] = (), omitted: Collection[str] = ()
) -> str:
    return "".join(line + "\n" for line in _lines(as_data(policy, all_limits, explicit, omitted)))


def _lines(data: Mapping[str, object]) -> list[str]:
    lines = []
    for key, value in data.items():
        if isinstance(value, dict) and value:
            lines += [f"{flow(key)}:", *("  " + line for line in _lines(value))]
        elif isinstance(value, list) and any(isinstance(entry, dict) for entry in value):
            lines += [f"{key}:", *(f"  - {flow(entry)}" for entry in value)]
        else:
            lines.append(f"{flow(key)}: {flow(value)}")
    return lines
