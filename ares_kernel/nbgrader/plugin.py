"""Hooks Ares into nbgrader.

The usual hook would be nbgrader's lists of preprocessors. But a course can reassign them later in its config, which
would silently disable the sandbox. Also, a link or a corrupt notebook does its harm before any preprocessor runs.
So the hook is the exporter: each converter creates one first, and our exporter extends the converter that created it.
"""

from dataclasses import dataclass
from typing import ClassVar

from nbconvert.exporters import HTMLExporter, NotebookExporter
from nbgrader.converters.base import BaseConverter
from nbgrader.plugins import CsvExportPlugin
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.autograde import NoCopying, SandboxedGrading
from ares_kernel.nbgrader.converters import for_the_dialog
from ares_kernel.nbgrader.feedback import FeedbackWithoutHiddenTests
from ares_kernel.nbgrader.release import SealedRelease
from ares_kernel.nbgrader.score_export import ExportWithoutFalseZeros
from ares_kernel.nbgrader.submitted_folders import submissions
from ares_kernel.nbgrader.validate import validate_course


@dataclass(frozen=True)
class Extension:
    """What Ares adds to one of nbgrader's converters."""

    default_exporter: type
    mixin: type  # comes before the converter's class in the method resolution order
    bases: tuple[type, ...] = ()  # these come after the converter's class


_EXTENSIONS = {
    "Autograde": Extension(NotebookExporter, SandboxedGrading, (NoCopying,)),
    "GenerateAssignment": Extension(NotebookExporter, SealedRelease),
    "GenerateFeedback": Extension(HTMLExporter, FeedbackWithoutHiddenTests),
}


class HookedExporter:
    """A mixin for a course's exporter. It extends the converter that creates the exporter."""

    extension: ClassVar[Extension]

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options)
        converter = options["parent"]
        if not isinstance(converter, self.extension.mixin):
            host.mix_into(converter, before=(self.extension.mixin,), after=self.extension.bases)


def _finds_its_own_notebooks(converter: BaseConverter) -> bool:
    """Returns whether Ares finds the notebooks itself. It also finds renamed or zipped ones, which nbgrader misses."""
    return issubclass(converter.exporter_class, HookedExporter) and bool(submissions(converter))


def _class_in(setting: object, default: type) -> type:
    found = import_item(setting) if isinstance(setting, str) else setting
    return found if isinstance(found, type) else default


def plug_in(c: Config) -> None:
    for name, extension in _EXTENSIONS.items():
        exporter = _class_in(c[name].get("exporter_class"), extension.default_exporter)
        if not issubclass(exporter, HookedExporter):
            c[name].exporter_class = type(exporter.__name__, (HookedExporter, exporter), {"extension": extension})
    plugin = _class_in(c.ExportApp.get("plugin_class"), CsvExportPlugin)
    if not issubclass(plugin, ExportWithoutFalseZeros):
        c.ExportApp.plugin_class = type(plugin.__name__, (ExportWithoutFalseZeros, plugin), {})
    host.amend_answers(for_the_dialog)
    host.skip_notebook_search(when=_finds_its_own_notebooks)
    # These are the only settings through which Validate can be configured.
    if c.Execute.get("kernel_name", "ares") != "ares":  # saved for a later warning
        c.AresCourse.kernel_name = c.Execute.kernel_name
    c.Execute.kernel_name = "ares"
    if c.Execute.get("timeout") is not None:  # saved for `ares check`, in a section that Execute overrides
        c.ExecutePreprocessor.timeout = c.Execute.timeout
    c.Execute.timeout = None
    validate_course(c)
