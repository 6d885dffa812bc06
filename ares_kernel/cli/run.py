"""`ares run`: runs a notebook in the sandbox, and lists what was blocked."""

import contextlib
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from ares_kernel.assignment.notebook_file import read_notebook
from ares_kernel.assignment.reading import read_config
from ares_kernel.cli.console import counted, progress, say, shown, table, warn
from ares_kernel.grading.diagnosis.cell_names import CellNames, name_of
from ares_kernel.supervisor.frontend import RunMode
from ares_kernel.supervisor.notebook_run import CellRun, NotebookRun
from ares_kernel.supervisor.process.launchers import launcher
from ares_kernel.util.errors import SetupError
from ares_kernel.util.file_writing import require_temp_folder, save
from ares_kernel.violations.record import headline


def run(path: Path, policy: Path | None, output: Path | None, html: Path | None, inplace: bool, room: bool) -> int:
    notebook = read_notebook(path)
    config = read_config(path.parent, policy)
    if html and html.resolve() == path.resolve():
        raise SetupError.at(html, None, "the HTML page would overwrite the notebook; choose another name")
    require_temp_folder()
    say(f"Policy: {shown(config.policy_file) if config.policy_file else 'none was found, so nothing is allowed'}")
    with contextlib.closing(launcher(room)) as starter, progress() as bar:
        why_not = starter.room.why_not
        if starter.room.refuses:
            raise SetupError(f"the OS sandbox is not available: {why_not}. Use `--no-room` to run without it")
        if not starter.room.abi:
            warn(f"the OS sandbox is not active, because {why_not}. The guard alone is not a security boundary.")
        cells = NotebookRun(notebook, config, starter, RunMode(unattended=True)).cells()
        total = sum(cell.cell_type == "code" for cell in notebook.cells)
        runs = list(bar.track(cells, total, description=path.name))
    status = _summarise(notebook, runs)
    for target in filter(None, [output, path if inplace else None]):
        save(target, nbformat.v4.writes(notebook) + "\n")
        say(f"Wrote {target}")
    if html:
        from nbconvert import HTMLExporter

        save(html, HTMLExporter().from_notebook_node(notebook, {"metadata": {"name": path.stem}})[0])
        say(f"Wrote {html}")
    return status


def _summarise(notebook: NotebookNode, runs: list[CellRun]) -> int:
    names = CellNames(notebook)
    rows = []
    violations = sum(len(cell_run.cards) for cell_run in runs)
    errors = 0
    unexpected = 0
    for cell_run in runs:
        cell = notebook.cells[cell_run.index]
        cards = cell_run.cards.values()
        error = cell_run.result.error
        found = [(headline(card), names.put_into(str(card.place or ""))) for card in cards]
        if error and all(card.kind != error for card in cards):
            found.append((f"{error}: {cell_run.result.reply.get('evalue', '')!s:.200}", ""))
            errors += 1
        is_expected = "raises-exception" in cell.metadata.get("tags", ())
        name = name_of(notebook, cell_run.index)
        rows += [(name, what, where, "expected" if is_expected else "") for what, where in found]
        if not is_expected:
            unexpected += len(found)
    if rows:
        table(["Cell", "What happened", "Where", ""], rows)
    summary = f"{counted(len(runs), 'cell')} ran: {counted(violations, 'violation')}, {counted(errors, 'other error')}"
    say(summary + (", all expected." if rows and not unexpected else "."), "bold")
    return int(unexpected > 0)
