"""The state that the nbgrader adapter adds to a grading run."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from nbconvert.exporters.exporter import ResourcesDict
from nbgrader.converters import Autograde
from nbgrader.utils import temp_attrs

from ares_kernel.grading.adapter import GradingContext
from ares_kernel.grading.records import Record
from ares_kernel.grading.selection import submission_digest
from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.gradebook.connection import GradebookQueries, GradebookWriter
from ares_kernel.nbgrader.gradebook.preprocessors import StockSteps
from ares_kernel.nbgrader.preprocessors import Steps
from ares_kernel.util.errors import SetupError


@dataclass(kw_only=True)
class CourseContext(GradingContext):
    """Gives the adapter's parts access to the course's converter, preprocessors and gradebook."""

    converter: Autograde
    steps: Steps
    gradebook: GradebookWriter
    # What the preprocessors before a run leave for those after it, by student and notebook.
    resources: dict[str, dict[str, ResourcesDict]] = field(default_factory=dict)

    @functools.cached_property
    def queries(self) -> GradebookQueries:
        return self.gradebook.queries(self.name)

    @functools.cached_property
    def _stock_steps(self) -> StockSteps:
        return StockSteps(self.converter.exporter, self.queries)

    def use_steps(self, steps: list[object]) -> None:
        host.forget_notebooks(self.converter.exporter)
        host.set_preprocessors(self.converter.exporter, map(self._stock_steps.ready, steps))

    def submitted(self, student: str) -> Path:
        return host.input_folder(self.converter, self.name, student)

    def autograded(self, student: str) -> Path:
        return host.output_folder(self.converter, self.name, student)

    def digest(self, student: str) -> str:
        return submission_digest(self.submitted(student), self.converter.coursedir.ignore)

    def name_notebooks(self, student: str, names: Iterable[str]) -> None:
        """Sets the list of notebooks that the converter passes to the course's hooks."""
        self.converter.notebooks = [str(self.submitted(student) / f"{name}.ipynb") for name in names]

    def timestamp_in(self, folder: Path) -> datetime | None:
        stamp = folder / "timestamp.txt"
        try:
            if stamp.is_symlink() or (stamp.exists() and (not stamp.is_file() or stamp.stat().st_size > 1000)):
                raise ValueError
            time: datetime | None = self.converter.coursedir.get_existing_timestamp(str(folder))
        except (ValueError, AttributeError, OverflowError):
            raise SetupError("timestamp.txt does not contain a valid time") from None
        return time

    def run_hook(self, name: str, record: Record, failures: list[str]) -> None:
        """Runs `pre_convert_hook` or `post_convert_hook`. nbgrader only logs a failure, so it is recorded here."""
        hook = getattr(self.converter, name)

        def noting_failure(**arguments: object) -> None:
            try:
                hook(**arguments)
            except Exception as error:
                failures.append(f"the course's {name} failed: {type(error).__name__}: {error}")
                raise

        is_as_selected = self.digest(record.student) == record.inputs["submission"]
        with temp_attrs(self.converter, **{name: noting_failure}):
            getattr(self.converter, f"run_{name}")()
        if is_as_selected:  # otherwise the next run would take the hook's changes for a new submission
            record.inputs["submission"] = self.digest(record.student)
