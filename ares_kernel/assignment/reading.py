"""Reads the policy, the seal and the trusted modules of a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ares_kernel.assignment.config import SandboxConfig, seal_path
from ares_kernel.assignment.policy_changes import folder_of
from ares_kernel.assignment.reserved_files import reserved_files
from ares_kernel.assignment.seal import ABSENT_MODULE, Seal, digest, read_modules, read_seal
from ares_kernel.course import is_course_source, source_of_submission
from ares_kernel.language import _, language_of_locale, speaking
from ares_kernel.policy.discovery import find_policy, usual_places
from ares_kernel.policy.model import Policy
from ares_kernel.policy.reading import language_in, read_policy
from ares_kernel.util.errors import SetupError


def unsealed_config(folder: Path, policy_file: Path | None) -> SandboxConfig:
    folder = folder.resolve()
    read = read_policy(policy_file) if policy_file else None
    policy = read.policy if read else Policy(version=1)
    return SandboxConfig(
        folder=str(folder),
        home=os.path.expanduser("~"),
        policy=policy,
        seal=Seal(version=1),
        language=policy.language or language_of_locale(),
        policy_file=str(policy_file) if policy_file else None,
        policy_digest=read.digest if read else None,
        modules=read_modules(policy, folder, policy_file),
        secret=tuple(usual_places(folder)),
    )


def read_config(folder: Path, given: Path | None = None) -> SandboxConfig:
    try:
        return _sealed_config(folder.resolve(), given)
    except OSError as error:  # for example, this user cannot read a folder in `sources`
        raise SetupError.unreadable(Path(error.filename or folder), error) from None


def _sealed_config(folder: Path, given: Path | None) -> SandboxConfig:
    # A submission gets its policy, its seal and its trusted modules from the assignment's source.
    origin = source_of_submission(folder) or folder
    policy_file = find_policy(origin, given)
    config = unsealed_config(origin, policy_file)
    path = seal_path(policy_file, origin)
    is_pinned = given or os.environ.get("ARES_POLICY")
    is_source = is_course_source(Path(config.folder))
    seal = _seal_of_source(config) if is_source and not is_pinned else read_seal(path)
    config = config.changed(folder=str(folder))
    if problems := [*seal_problems(config, seal, path), *(message for _file, message in reserved_files(config))]:
        raise SetupError("\n".join(problems))
    return config.changed(seal=seal).for_grading(test_files=seal.test_files)


def _seal_of_source(config: SandboxConfig) -> Seal:
    """Computes the seal of a course's source/ folder.

    Everything in it belongs to the instructor, so `ares seal` is not needed there.
    """
    from ares_kernel.assignment.notebook_file import read_notebook  # slow to import, and seldom needed
    from ares_kernel.assignment.sealing import make_seal, seal_notebook

    paths = sorted(Path(config.folder).glob("[!.]*.ipynb"))
    notebooks = {path.name: seal_notebook(read_notebook(path).cells, config.policy, str(path)) for path in paths}
    return make_seal(notebooks, {name: module.source for name, module in config.modules.items()})


def seal_problems(config: SandboxConfig, seal: Seal, path: Path) -> Iterator[str]:
    for name, module in config.modules.items():
        if module.source != ABSENT_MODULE and seal.modules.get(name) != digest(module.source):
            stale = _(
                "{path}: this trusted module has changed, so the seal is stale; the instructor must run `ares seal`"
            )
            unsealed = _("{path}: the seal of this trusted module is missing; the instructor must run `ares seal`")
            yield (stale if name in seal.modules else unsealed).format(path=module.path)
    for missing in {cell.policy for cell in seal.cells().values()} - {None, *config.policy.policies}:
        message = _("{path}: it refers to policies.{missing}, which the policy does not define; run `ares seal`")
        yield message.format(path=path, missing=missing)


def config_or_refusal(folder: Path, given: Path | None = None) -> SandboxConfig:
    """Reads the config. If the policy is invalid, the kernel still starts, so that each cell can show the error."""
    try:
        config = read_config(folder, given)
    except SetupError:
        config = _refusing(folder, given)
    notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))  # Jupyter Server sets this for each kernel
    if config.policy_file or source_of_submission(Path(config.folder)) or not notebook.endswith(".ipynb"):
        return config
    return config.changed(needed_folder=folder_of(Path(config.folder, notebook)))


def _refusing(folder: Path, given: Path | None) -> SandboxConfig:
    """Reads the config again, to get the error message in the student's language."""
    language = language_in(folder, given)
    try:
        with speaking(language):
            return read_config(folder, given)
    except SetupError as error:
        return unsealed_config(folder, None).changed(refusal=str(error), language=language)
