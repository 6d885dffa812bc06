"""The settings of `nbgrader_config.py`, as in `c.Ares.hide_hidden_tests = False`."""

from traitlets import Bool, Enum, Int, Unicode, Union
from traitlets.config import Config, Configurable


class Ares(Configurable):
    """A course's settings. Each converter reads them from its own config."""

    room = Bool(True, help="Grade in the OS sandbox. If False, there is no security boundary").tag(config=True)
    hide_hidden_tests = Union(
        [Bool(), Enum(["until_due"])], default_value=True, help="Keep hidden tests out of the feedback"
    ).tag(config=True)
    seed = Int(None, allow_none=True, help="The seed for random number generators; by default a secret seed").tag(
        config=True
    )
    report = Unicode(help="The class report's folder; by default ares-report/ASSIGNMENT").tag(config=True)


def course_timeout(config: Config) -> float | None:
    """Returns the cell timeout in seconds that a course has configured for nbgrader, if any."""
    scopes = (config.Autograde, config.Validator, config)
    values = (
        scope[name].get("timeout") for scope in scopes for name in ("Execute", "ExecutePreprocessor", "NotebookClient")
    )
    return next((value for value in values if isinstance(value, int | float)), None)
