"""`ares install`: registers the kernel with Jupyter."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager

from ares_kernel.cli.console import say
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.policy.reading import read_policy
from ares_kernel.util.errors import SetupError


def install(prefix: Path | None, name: str, policy: Path | None) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        raise SetupError(f"{name!r} is not a valid kernel name; use letters, digits, dots, hyphens and underscores")
    with tempfile.TemporaryDirectory() as draft:
        folder = shutil.copytree(PACKAGE / "data/kernelspec", Path(draft, name))
        spec = json.loads((folder / "kernel.json").read_bytes())
        spec["argv"][0] = sys.executable
        if name != "ares":
            spec["display_name"] += f" ({name})"
        if policy:
            read_policy(policy)
            spec["argv"].append(f"--policy={policy.absolute()}")
        (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
        place = KernelSpecManager().install_kernel_spec(
            str(folder), name, not prefix, prefix=str(prefix) if prefix else None
        )
    say(f'Installed "{spec["display_name"]}" in {place}')
    if policy:
        say(f"It always uses {policy.absolute()}. Make sure that students cannot write to that file or its folder.")
