"""Where Ares enters nbgrader.

nbgrader's lists of preprocessors would be the usual place. But a course can assign them again further down in its
config, which would switch the sandbox off unseen; and a link or a corrupt notebook does its harm before any of them
runs. So the hook is the exporter: each converter makes one first of all, and ours extends the converter that made it.
"""

from dataclasses import dataclass
from typing import ClassVar

from nbconvert.exporters import HTMLExporter, NotebookExporter
from nbgrader.converters.base import BaseConverter
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from ares_kernel.hosts import nbgrader as host
from ares_kernel.nbgrader.autograde import NoCopying, SandboxedGrading
from ares_kernel.nbgrader.converters import for_the_dialog
from ares_kernel.nbgrader.feedback import FeedbackWithoutHiddenTests
from ares_kernel.nbgrader.release import SealedRelease
from ares_kernel.nbgrader.tasks import submissions
from ares_kernel.nbgrader.validate import validate_course


@dataclass(frozen=True)
class Extension:
    """What Ares adds to one of nbgrader's converters."""

    default_exporter: type
    mixin: type  # goes in front of the converter's class
    bases: tuple[type, ...] = ()  # go behind it


_EXTENSIONS = {
    "Autograde": Extension(NotebookExporter, SandboxedGrading, (NoCopying,)),
    "GenerateAssignment": Extension(NotebookExporter, SealedRelease),
    "GenerateFeedback": Extension(HTMLExporter, FeedbackWithoutHiddenTests),
}


class HookedExporter:
    """Mixed into a course's exporter, to extend the converter that makes one."""

    extension: ClassVar[Extension]

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options)
        converter = options["parent"]
        if not isinstance(converter, self.extension.mixin):
            host.mix_into(converter, before=(self.extension.mixin,), after=self.extension.bases)


def _finds_its_own_notebooks(converter: BaseConverter) -> bool:
    """Ares also grades notebooks that were renamed or zipped, which nbgrader would miss."""
    return issubclass(converter.exporter_class, HookedExporter) and bool(submissions(converter))


def plug_in(c: Config) -> None:
    for name, extension in _EXTENSIONS.items():
        exporter = c[name].get("exporter_class")
        if isinstance(exporter, str):
            exporter = import_item(exporter)
        elif not isinstance(exporter, type):
            exporter = extension.default_exporter
        if not issubclass(exporter, HookedExporter):
            c[name].exporter_class = type(exporter.__name__, (HookedExporter, exporter), {"extension": extension})
    host.amend_answers(for_the_dialog)
    host.skip_notebook_search(when=_finds_its_own_notebooks)
    # Validate takes no other settings.
    if c.Execute.get("kernel_name", "ares") != "ares":  # kept for a warning
        c.AresCourse.kernel_name = c.Execute.kernel_name
    c.Execute.kernel_name = "ares"
    if c.Execute.get("timeout") is not None:  # kept for `ares check`, in a section that Execute's overrides
        c.ExecutePreprocessor.timeout = c.Execute.timeout
    c.Execute.timeout = None
    validate_course(c)
