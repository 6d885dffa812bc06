"""`ares seal`: records the digests of the instructor's cells and modules."""

import os
from pathlib import Path

from ares_kernel.assignment.config import seal_path
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.seal import Seal, read_seal
from ares_kernel.assignment.sealing import make_seal, seal_notebook
from ares_kernel.cli.console import counted, say, shown
from ares_kernel.course import share_if_in_course
from ares_kernel.policy.discovery import find_policy
from ares_kernel.util.file_writing import save


def name_in_seal(notebook: Path, seal_file: Path) -> str:
    return Path(os.path.relpath(notebook.parent.resolve() / notebook.name, seal_file.parent.resolve())).as_posix()


def seal(notebooks: list[Path], policy: Path | None) -> None:
    seals: dict[Path, Seal] = {}
    lines = []
    for notebook in notebooks:
        cells = read_notebook(notebook).cells
        folder = notebook.parent.resolve()
        policy_file = find_policy(folder, policy)
        config = unsealed_config(folder, policy_file)
        path = seal_path(policy_file, folder)
        sealed = seal_notebook(cells, config.policy, str(notebook))
        # Other notebooks under the same policy keep their entries.
        known = (seals.get(path) or read_seal(path)).notebooks
        kept = {name: entry for name, entry in known.items() if (path.parent / name).exists()}
        modules = {name: module.source for name, module in config.modules.items()}
        seals[path] = make_seal(kept | {name_in_seal(notebook, path): sealed}, modules)
        counts = f"{counted(len(sealed.cells), 'cell')} and {counted(len(modules), 'module')}"
        lines.append(f"{notebook}: sealed {counts} in {shown(path)}")
    for path, made in seals.items():
        save(path, made.text())
        share_if_in_course(path)
    say("\n".join(lines))
