"""`ares init`: writes a starter policy, or converts an Ares 2 policy."""

from pathlib import Path

from ares_kernel.cli.console import say, shown
from ares_kernel.policy.course import CONFIG_NAME, course_of, starting_folder, user_configs
from ares_kernel.policy.discovery import POLICY_NAMES
from ares_kernel.policy.essentials import PACKAGE
from ares_kernel.policy.group_sharing import share_if_in_course
from ares_kernel.policy.reading import read_policy
from ares_kernel.policy.writing import as_yaml
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import save

SNIPPET = """\
try:
    from ares_kernel.nbgrader import configure
    configure(c)
except Exception as error:
    raise SystemExit(f"Ares is not active: {error}")
"""


def policy_target(folder: Path) -> Path:
    """Returns the path to write the policy to. An existing name is reused, because two policy files conflict."""
    return next((folder / name for name in POLICY_NAMES if (folder / name).exists()), folder / POLICY_NAMES[0])


def refuse_to_replace(target: Path, force: bool) -> None:
    if target.exists() and not force:
        raise SetupError.at(target, None, "this file already exists; use --force to replace it")


def init(folder: Path, source: Path | None, force: bool) -> None:
    if not folder.is_dir():
        raise SetupError.at(folder, None, "there is no such folder")
    target = policy_target(folder)
    refuse_to_replace(target, force)
    course = course_of(folder.resolve())
    if source:
        read = read_policy(source)
        save(target, "".join(f"# {note}\n" for note in read.notes) + as_yaml(read.policy))
        for note in read.notes:
            say(f"Note: {note}")
    else:
        save(target, (PACKAGE / "data/starter.yaml").read_text(encoding="utf-8"))
    share_if_in_course(target)
    say(f"Wrote {shown(target)}")
    if course:
        own = course.root / CONFIG_NAME
        places = (*user_configs(), starting_folder(folder.resolve()) / CONFIG_NAME, own)
        configs = [path for path in places if path.is_file()]
        if not any(b"ares_kernel.nbgrader" in config.read_bytes() for config in configs):
            last = next((config for config in reversed(configs) if config.suffix == ".py"), own)
            say(f"\nTo grade in the sandbox, add this at the end of {shown(last)}:\n\n{SNIPPET}")
