"""The kernel's command line, and the reading of all that it names."""

from pathlib import Path

from traitlets import Bool, Unicode
from traitlets.config import Configurable
from traitlets.config.loader import KVArgParseConfigLoader

from ares_kernel.assignment.config import SandboxConfig
from ares_kernel.assignment.reading import config_or_refusal
from ares_kernel.debug_log import show_log
from ares_kernel.util.slow_imports import skip_format_checkers


class KernelOptions(Configurable):
    """Read from the command line only: a configuration file in the user's home could be the student's."""

    connection_file = Unicode(help="The file that Jupyter wrote for this kernel").tag(config=True)
    policy = Unicode(help="The policy file; it wins over ARES_POLICY and the nearest ares.yaml").tag(config=True)
    room = Bool(True, help="False runs with no room, and so with no security boundary").tag(config=True)
    debug = Bool(False, help="Write Ares's own log to the server's").tag(config=True)

    @classmethod
    def section_names(cls) -> list[str]:
        """Users write these options as `--AresKernel.policy=...`."""
        return ["AresKernel"]


def read(arguments: list[str]) -> tuple[KernelOptions, SandboxConfig]:
    skip_format_checkers()
    aliases = {"f": "AresKernel.connection_file", "policy": "AresKernel.policy"}
    flags = {"no-room": ({"AresKernel": {"room": False}}, ""), "debug": ({"AresKernel": {"debug": True}}, "")}
    loader = KVArgParseConfigLoader(arguments, aliases=aliases, flags=flags)  # type: ignore[arg-type]
    settings = KernelOptions(config=loader.load_config())
    if settings.debug:
        show_log()
    config = config_or_refusal(Path.cwd(), Path(settings.policy) if settings.policy else None)
    return settings, config
