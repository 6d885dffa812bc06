"""Every setting of the classes that Ares stands in for is honoured, or turned down aloud."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from nbconvert.exporters import NotebookExporter
from nbconvert.preprocessors import ExecutePreprocessor
from nbgrader.converters import Autograde, GenerateAssignment, GenerateFeedback
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import CheckCellMetadata, Execute, LimitOutput, OverwriteCells, SaveAutoGrades
from nbgrader.validator import Validator
from traitlets import Unicode
from traitlets.config import Config

from ares_kernel.nbgrader.preprocessors import steps_of
from ares_kernel.supervisor.notebook_run import RunOptions
from ares_kernel.util.errors import SetupError


def hook(**_):
    pass


class Remote(AsyncKernelManager):
    pass


# The executor's settings, each with a value that is not the stock one.
HONOURED = {
    "skip_cells_with_tag": "slow",
    "record_timing": False,
    "on_notebook_start": hook,
    "on_notebook_complete": hook,
}
REFUSED = {
    "enabled": False,
    "extra_arguments": ["--InteractiveShellApp.exec_lines=x=1"],
    "force_raise_errors": True,
    "kernel_manager_class": Remote,
    "on_cell_start": hook,
    "on_cell_execute": hook,
    "on_cell_complete": hook,
    "on_cell_executed": hook,
    "on_cell_error": hook,
    "on_notebook_error": hook,
}
REPLACED = {
    "timeout_func": hook,
    "interrupt_on_timeout": False,
    "error_on_timeout": {"ename": "Slow"},
    "kernel_name": "course-env",
    "allow_errors": False,
}
IDLE = {
    "store_widget_state": False,
    "startup_timeout": 5,
    "iopub_timeout": 5,
    "raise_on_iopub_timeout": False,
    "shell_timeout_interval": 1,
    "shutdown_kernel": "immediate",
    "execute_retries": 4,
    "ipython_hist_file": "history.db",
    "allow_error_names": ["KeyError"],
}
EXECUTORS = {*HONOURED, *REFUSED, *REPLACED, *IDLE, "timeout"}  # whose warning needs an assignment's policy
CONVERTERS = {"exporter_class", "force", "permissions", "pre_convert_hook", "post_convert_hook"}
# Honoured, but for two of OverwriteCells. Mostly nbgrader's own code reads them.
OTHERS = {
    Autograde: {
        *CONVERTERS,
        "create_student",
        "exclude_overwriting",
        "sanitize_preprocessors",
        "autograde_preprocessors",
    },
    GenerateAssignment: {*CONVERTERS, "create_assignment", "no_database", "preprocessors"},
    GenerateFeedback: {*CONVERTERS, "preprocessors"},
    Validator: {"ignore_checksums", "indent", "invert", "validate_all", "width"}
    | {"changed_warning", "failed_warning", "passed_warning", "type_changed_warning"},
    CheckCellMetadata: {"enabled"},
    OverwriteCells: {"add_missing_cells", "enabled", "missing_cell_notification"},
}
# nbgrader's subclass has made these no settings.
ONLY_IN_NBCONVERT = {"allow_errors", "on_cell_executed"}


def steps(executors=(Execute,), **sections):
    config = Config(sections)
    config.Autograde.autograde_preprocessors = [*executors, SaveAutoGrades]
    converter = Autograde(coursedir=CourseDirectory(), config=config)
    converter.exporter = NotebookExporter(parent=converter, config=converter.config)
    return steps_of(converter)


def steps_with(setting, value):
    executor = ExecutePreprocessor if setting in ONLY_IN_NBCONVERT else Execute
    return steps([executor], **{executor.__name__: {setting: value}})


def test_every_setting_is_listed():
    """A new one has to be honoured or refused in `executor.py`, and named in the manual."""
    inherited_by_all = {"default_language", "display_data_priority"}  # nbconvert's; no executor reads them
    found = {*Execute.class_traits(config=True), *ExecutePreprocessor.class_traits(config=True)}
    assert found - inherited_by_all == EXECUTORS
    assert {each: set(each.class_traits(config=True)) for each in OTHERS} == OTHERS
    manual = (Path(__file__).parents[3] / "docs/reference/nbgrader.md").read_text()
    for start, names in {"Honoured": HONOURED, "Refused": REFUSED, "Replaced": REPLACED, "Accepted": IDLE}.items():
        (row,) = (line for line in manual.splitlines() if line.startswith(f"| {start}"))
        assert [name for name in names if f"`{name}`" not in row] == []


@pytest.mark.parametrize("setting", HONOURED)
def test_an_honoured_setting_changes_the_run(setting):
    changed = steps_with(setting, HONOURED[setting])
    assert changed != steps() and not changed.warnings


@pytest.mark.parametrize("setting", REFUSED)
def test_a_refusal_names_the_setting(setting):
    with pytest.raises(SetupError, match=rf"\.{setting}.* is not supported"):
        steps_with(setting, REFUSED[setting])


@pytest.mark.parametrize("setting", REPLACED)
def test_a_replaced_setting_is_warned_of(setting):
    (warning,) = steps_with(setting, REPLACED[setting]).warnings
    assert setting in warning


def test_what_changes_no_points_is_not_refused():
    arguments = ["--HistoryManager.hist_file=:memory:", "--matplotlib", "inline"]
    quiet = IDLE | {"extra_arguments": arguments, "kernel_name": "python3", "kernel_manager_class": AsyncKernelManager}
    assert steps(Execute=quiet, OverwriteCells={"add_missing_cells": True}) == steps() and not steps().warnings
    (warning,) = steps(Execute={"extra_arguments": ["--InlineBackend.figure_format=svg"]}).warnings
    assert "figure_format" in warning
    assert "OverwriteCells.enabled" in steps(OverwriteCells={"enabled": False}).warnings[0]
    assert "second executor" in steps([Execute, Execute]).warnings[0]


@pytest.mark.parametrize(
    "sections",
    [{"NotebookClient": {"on_cell_start": hook}}, {"NotebookExporter": {"Execute": {"on_cell_start": hook}}}],
)
def test_a_setting_is_found_wherever_nbgrader_would_find_it(sections):
    with pytest.raises(SetupError, match="on_cell_start"):
        steps(**sections)


def test_a_subclass_may_set_values_but_not_replace_methods():
    class Tagged(Execute):
        skip_cells_with_tag = Unicode("slow").tag(config=True)

        def __init__(self, **options):
            super().__init__(**options)
            self.record_timing = False

    class Own(Tagged):
        def preprocess_cell(self, cell, resources, index):
            return cell, resources

    assert steps([Tagged]).options == steps([Tagged()]).options == RunOptions("slow", False)
    assert steps([Tagged], Tagged={"skip_cells_with_tag": "other"}).options.skip_cells_with_tag == "other"
    with pytest.raises(SetupError, match="Own overrides preprocess_cell"):
        steps([Own])


def test_the_run_takes_the_executors_place():
    with pytest.raises(SetupError, match="has no Execute"):
        steps([])
    moved = steps([], Autograde={"sanitize_preprocessors": [Execute, LimitOutput]})
    assert (moved.sanitizing, moved.before, moved.after) == ([], [], [LimitOutput, SaveAutoGrades])


def test_a_notebooks_hook_may_be_a_coroutine():
    async def stamp(notebook):
        notebook.metadata.stamped = True

    (step,) = steps(Execute={"on_notebook_start": stamp}).before
    assert step(nbformat.v4.new_notebook(), {})[0].metadata.stamped
