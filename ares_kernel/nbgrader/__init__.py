"""The plug-in for nbgrader, and its gradebook."""

from traitlets.config import Config

__all__ = ["configure"]


def configure(c: Config) -> None:
    """Makes a course grade in the sandbox. Call it in `nbgrader_config.py`."""
    from ares_kernel.nbgrader.plugin import plug_in  # nbgrader takes seconds to import, and workers do without it

    plug_in(c)
