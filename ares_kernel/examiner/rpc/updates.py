"""State changes that are sent with each message, so that a test and the student's code seem to share one process."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Self

from ares_kernel.examiner.codec.standard_types import Parts
from ares_kernel.examiner.codec.untrusted import as_pairs, as_tuple, exactly
from ares_kernel.examiner.rpc.environment import Environment

ABSENT = object()  # the value of a name that is not bound


RESTORED = object()  # a patch has ended, so the name gets back the value that it had before the test


def bind(namespace: MutableMapping[str, object], name: str, value: object) -> None:
    if value is ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _encode_names(names: Mapping[str, object]) -> Parts:
    return tuple(
        (name,) if value is ABSENT else (name, None, None) if value is RESTORED else (name, value)
        for name, value in names.items()
    )


def _decode_names(names: object) -> dict[str, object]:
    entries = map(as_tuple, as_tuple(names))
    return {exactly(str, name): (ABSENT, *rest[:1], RESTORED)[len(rest)] for name, *rest in entries}


@dataclass(frozen=True, slots=True)
class StudentUpdate:
    """The changes that the student's side reports. The shape is checked on arrival, but each `object` is untrusted."""

    names: Mapping[str, object]
    generators: Parts  # the shared random streams that have advanced
    changed_copies: Sequence[tuple[int, object]]  # each with the handle of the examiner's original
    warnings: Parts

    def encode(self) -> Parts:
        copies = tuple(self.changed_copies)
        return _encode_names(self.names), self.generators or None, copies or None, self.warnings or None

    @classmethod
    def decode(cls, parts: Parts) -> Self:
        names, generators, copies, warnings = (() if part is None else part for part in parts)
        changed = [(exactly(int, handle), proxy) for handle, proxy in as_pairs(copies)]
        return cls(_decode_names(names), as_tuple(generators), changed, as_tuple(warnings))


@dataclass(frozen=True, slots=True)
class ExaminerUpdate:
    """The changes that a test has made."""

    names: Mapping[str, object]
    generators: Parts  # the shared random streams that have advanced
    environment: Environment | None  # only with a call

    def encode(self) -> Parts:
        environment = self.environment.encode() if self.environment else None
        return _encode_names(self.names), self.generators or None, environment

    @classmethod
    def decode(cls, parts: Parts) -> Self:
        names, generators, environment = parts
        return cls(
            _decode_names(names),
            as_tuple(generators or ()),
            None if environment is None else Environment.decode(as_tuple(environment)),
        )
