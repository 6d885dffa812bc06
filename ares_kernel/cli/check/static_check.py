"""Reports, for `ares check`, the code that the static check would reject."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from nbformat import NotebookNode

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.sealing import is_marked, parse_cell
from ares_kernel.assignment.trusted_modules import is_pytest_file
from ares_kernel.cli.check.findings import Finding, Level
from ares_kernel.guard.file_access import is_essential_file
from ares_kernel.policy import essentials
from ares_kernel.static.check import StaticCheck, builtin
from ares_kernel.static.uses import CodeSummary, Scope, TooLarge
from ares_kernel.trust.loading import Modules
from ares_kernel.violations.record import Violation


def static_findings(
    config: SandboxConfig, notebooks: Mapping[Path, NotebookNode], files: list[Path] | None
) -> Iterator[Finding]:
    """Checks the notebooks and the modules in `files`. If `files` is None, it checks all modules under `sources`."""
    modules = Modules(config, essentials.installation(config.private_folders), lambda path: b"")
    static = StaticCheck(config, modules, is_essential_file(config, modules))
    found: dict[tuple[str, str], Finding] = {}

    def add(violation: Violation, file: Path | None, level: Level) -> None:
        assert violation.place
        parts = [f"{violation.summary}.", violation.path, violation.remedy and f"({violation.remedy})"]
        where = f"{file}, {violation.place}" if file and violation.place.origin[:5] == "Cell " else violation.place
        found.setdefault(
            (str(where), violation.target), Finding(level, "static", f"{where}: {' '.join(filter(None, parts))}")
        )

    for path, notebook in notebooks.items():
        earlier = Scope(builtin)
        for number, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
            try:
                summary = CodeSummary(parse_cell(cell.source), earlier.look_up)
            except TooLarge:
                yield Finding(
                    "note",
                    "static",
                    f"{path}, Cell {number}: this cell is too large to analyse; the guard checks it when it runs",
                )
                continue
            level: Level = "note" if "raises-exception" in cell.metadata.get("tags", ()) else "problem"
            if not is_marked(cell):
                for violation in static.findings(summary, f"Cell {number}", cell.source.lstrip("\n")):
                    add(violation, path, level)
            earlier.names |= summary.top.names
            earlier.stars += summary.top.stars
    for name in _module_names(config, files):
        if source := static.source_of(name):
            for violation in static.findings(source.summary, source.origin, "\n".join(source.lines)):
                add(violation, None, "problem")
    yield from found.values()


def _module_names(config: SandboxConfig, files: list[Path] | None) -> Iterator[str]:
    for source in map(Path, config.sources):
        packages = [file for marker in source.glob("*/__init__.py") for file in marker.parent.rglob("*.py")]
        for file in sorted([*source.glob("*.py"), *packages]):
            is_instructors = file.name in ("nbgrader_config.py", "conftest.py") or is_pytest_file(file.name)
            if (files is None or file in files) and not is_instructors:
                yield ".".join(file.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
