"""Ares's only patch of the Jupyter Server in which students open notebooks. It does not need nbgrader."""

from collections.abc import Awaitable, Callable
from typing import Protocol


class SessionManager(Protocol):
    """The part of Jupyter Server's class of this name that is patched."""

    create_session: Callable[..., Awaitable[object]]


def choose_kernels(manager: SessionManager, choose: Callable[[str, str, str | None], Awaitable[str | None]]) -> None:
    """`choose` gets the path, the name and the kernel that a notebook's new session asks for, and returns a kernel.

    The supported way, `session_manager_class`, would override a hub's own choice.
    """
    stock = manager.create_session

    async def create_session(*arguments: object, **options: str | None) -> object:
        path = options.get("path")
        if options.get("type") == "notebook" and path and not options.get("kernel_id"):
            options["kernel_name"] = await choose(path, options.get("name") or "", options.get("kernel_name"))
        return await stock(*arguments, **options)

    manager.create_session = create_session
