"""Gives test files access to the names that the student's notebook has defined."""

from collections.abc import Iterator, Mapping
from types import ModuleType

from ares_kernel.rules import host


class MissingName(AttributeError):
    """The notebook does not define a name. It is an AttributeError, so that `hasattr` works."""

    def as_name_error(self) -> NameError:
        """Returns the error that a test cell would have raised, which the diagnosis traces to its cause."""
        return NameError(str(self), name=self.name).with_traceback(self.__traceback__)


def _module() -> ModuleType:
    if host.ask_student:
        return host.ask_student("import", "__main__")  # type: ignore[return-value]
    assert host.current, "test files run only in the sandbox"
    return host.current.module


class StudentNames(Mapping[str, object]):
    """The notebook's global names. Under isolation, a value is fetched only when it is read."""

    def __getitem__(self, name: str) -> object:
        try:
            return getattr(_module(), name)
        except AttributeError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(dir(_module()))

    def __len__(self) -> int:
        return len(dir(_module()))


class StudentNotebook:
    """Its attributes are the notebook's global names, in whichever process they are."""

    @property
    def __dict__(self) -> StudentNames:  # type: ignore[override]
        """`monkeypatch` and `mock.patch` look here to decide whether to restore a name or to delete it."""
        return StudentNames()

    def __getattr__(self, name: str) -> object:
        try:
            return getattr(_module(), name)
        except AttributeError:
            raise MissingName(f"name {name!r} is not defined in the notebook", name=name) from None

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_module(), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_module(), name)

    def __dir__(self) -> list[str]:
        return dir(_module())

    def __repr__(self) -> str:
        return "notebook"
