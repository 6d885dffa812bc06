"""`ares init`, `ares seal` and `ares install`, which set up an assignment or a kernel."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager

from ares_kernel.assignment.config import seal_path
from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import unsealed_config
from ares_kernel.assignment.seal import Seal, read_seal
from ares_kernel.assignment.sealing import make_seal, seal_notebook
from ares_kernel.cli.console import counted, say, shown
from ares_kernel.course import CONFIG_NAME, course_of, share_if_in_course, starting_folder, user_configs
from ares_kernel.otter import CONFIG_NAME as OTTER_CONFIG_NAME
from ares_kernel.policy.discovery import POLICY_NAMES, find_policy
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.policy.reading import read_policy
from ares_kernel.policy.writing import as_yaml
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

SNIPPET = """\
# Ares. nbgrader only logs an error in this file, and would then grade without a sandbox.
try:
    from ares_kernel.nbgrader import configure
    configure(c)
except Exception as error:
    raise SystemExit(f"Ares is not active: {error}")
"""
_SWITCHED_ON = re.compile(rb"^[^#\n]*ares_kernel\.nbgrader", re.MULTILINE)
OTTER_NOTE = """\
This is an Otter-Grader assignment, so the policy also allows `import otter`.
Grading needs the policy beside the autograder zip, and students need it beside their notebook.
`otter assign` replaces its output folder. To keep the policy, put it beside your master notebook, and list it under
`files` in the assignment's configuration."""
# In a notebook's JSON: an import at the start of a line, Otter's metadata, or the first cell of a master notebook.
_OTTER_IN_NOTEBOOK = re.compile(rb'(?:"|\\n)(?:import|from) otter\b|"otter":\s*\{|"# ASSIGNMENT CONFIG')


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


def policy_target(folder: Path) -> Path:
    """Returns the path to write the policy to. An existing name is reused, because two policy files conflict."""
    return next((folder / name for name in POLICY_NAMES if (folder / name).exists()), folder / POLICY_NAMES[0])


def _is_otter_file(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        if path.suffix == ".ipynb":
            return bool(_OTTER_IN_NOTEBOOK.search(path.read_bytes()))
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return OTTER_CONFIG_NAME in archive.namelist()
    return path.name == OTTER_CONFIG_NAME


def _otter_folders(folder: Path) -> list[Path]:
    """Returns the folders of an Otter assignment that need a policy. The output of `otter assign` has two."""
    places = (folder, folder / "autograder", folder / "student")
    found = [place for place in places if any(_is_otter_file(path) for path in place.glob("*") if path.is_file())]
    return [folder] if folder in found else found


def init(folder: Path, source: Path | None, force: bool) -> None:
    if not folder.is_dir():
        raise SetupError.at(folder, None, "there is no such folder")
    otter_folders = [] if source else _otter_folders(folder)
    targets = [policy_target(place) for place in otter_folders or [folder]]
    course = course_of(folder.resolve())
    if course and _switch_on(course.root, folder) and not force and all(map(Path.exists, targets)):
        return
    for target in targets:
        if target.exists() and not force:
            raise SetupError.at(target, None, "this file already exists; use --force to replace it")
    if source:
        read = read_policy(source)
        text = "".join(f"# {note}\n" for note in read.notes) + as_yaml(read.policy)
        for note in read.notes:
            say(f"Note: {note}")
    else:
        text = (PACKAGE / "data/starter.yaml").read_text(encoding="utf-8")
    for target in targets:
        save(target, text.replace("joblib]", "joblib, otter]", 1) if otter_folders else text)
        share_if_in_course(target)
        say(f"Wrote {shown(target)}")
    if otter_folders:
        say(f"\n{OTTER_NOTE}")


def _switch_on(root: Path, folder: Path) -> bool:
    """Adds Ares to the course's configuration, and returns whether it was missing."""
    own = root / CONFIG_NAME
    candidates = (*user_configs(), starting_folder(folder.resolve()) / CONFIG_NAME, own)
    configs = [path for path in candidates if path.is_file()]
    if any(_SWITCHED_ON.search(config.read_bytes()) for config in configs):
        return False
    last = next((config for config in reversed(configs) if config.suffix == ".py"), own)
    with last.open("a") as file:
        file.write(f"\n\n{SNIPPET}")
    share_if_in_course(last)
    say(f"Added the lines that switch Ares on to {shown(last)}")
    return True
