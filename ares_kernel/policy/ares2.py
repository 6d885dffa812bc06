"""Converts a policy file of TUM's Ares 2. Java-only entries grant nothing, and each produces a note."""

import dataclasses
import importlib.util
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, ClassVar, get_args

from pydantic import BeforeValidator, Field
from pydantic.alias_generators import to_camel

from ares_kernel.policy.limits import Host, Many
from ares_kernel.policy.matching import THREAD_KINDS
from ares_kernel.policy.model import FileAccess
from ares_kernel.util.models import Model

Grant = dict[str, object]  # as it would be written in ares.yaml

ROOT_KEYS = ("thisPolicyFileCompliesToThePolicyVersion", "regardingTheSupervisedCode")
_USED_KEYS = {"theFollowingClassesAreTestClasses", "theFollowingResourceAccessesArePermitted"}


class _Java(Model):
    """A part of an Ares 2 file, whose keys are in camel case."""

    __pydantic_config__: ClassVar[dict[str, object]] = {"extra": "forbid", "alias_generator": to_camel}

    @classmethod
    def fields_by_key(cls) -> dict[str, dataclasses.Field[object]]:
        return {to_camel(field.name): field for field in dataclasses.fields(cls)}


class _Files(_Java):
    on_this_path_and_all_paths_below: str
    read_all_files: bool = False
    overwrite_all_files: bool = False
    create_all_files: bool = False
    delete_all_files: bool = False
    execute_all_files: bool = False


class _Network(_Java):
    on_the_host: Host
    on_the_port: Annotated[int, Field(ge=0, le=65535)]
    open_connections: bool = False
    send_data: bool = False
    receive_data: bool = False


class _Command(_Java):
    execute_the_command: str
    with_these_arguments: Many[str] = ()


class _Threads(_Java):
    of_this_class: str
    create_the_following_number_of_threads: Annotated[int, Field(ge=0)]


class _Import(_Java):
    import_the_following_package: str


class _Timeout(_Java):
    timeout: Annotated[float, Field(gt=0)]  # milliseconds


_AnyCommand = Annotated[_Command, BeforeValidator(lambda v: {"executeTheCommand": v} if isinstance(v, str) else v)]


class _Permitted(_Java):
    regarding_file_system_interactions: Many[_Files] = ()
    regarding_network_connections: Many[_Network] = ()
    regarding_command_executions: Many[_AnyCommand] = ()
    regarding_thread_creations: Many[_Threads] = ()
    regarding_package_imports: Many[_Import] = ()
    regarding_timeouts: Many[_Timeout] = ()


class _Code(_Java):
    """What the file says about the student's code."""

    the_following_programming_language_configuration_is_used: str = ""
    the_supervised_code_uses_the_following_package: str = ""
    the_main_class_inside_this_package_is: str = ""
    the_following_classes_are_test_classes: Many[str] = ()
    the_following_resource_accesses_are_permitted: _Permitted = _Permitted()


class Ares2Policy(_Java):
    """A whole Ares 2 file."""

    this_policy_file_complies_to_the_policy_version: Annotated[int, Field(ge=1, le=1)]
    regarding_the_supervised_code: _Code


class Conversion:
    """Converts an Ares 2 policy to the `tree` of an ares.yaml, with `notes` on the entries that were dropped."""

    def __init__(self, old: Ares2Policy, folder: Path) -> None:
        self.notes: list[str] = []
        code = old.regarding_the_supervised_code
        permitted = code.the_following_resource_accesses_are_permitted
        if code.tree(with_defaults=False).keys() - _USED_KEYS:
            self.notes.append("the build tool, the package and the main class are for Java only, and are ignored")
        converted: dict[str, Iterable[object]] = {
            "files": map(self._files, permitted.regarding_file_system_interactions),
            "network": map(_network, permitted.regarding_network_connections),
            "commands": map(self._command, permitted.regarding_command_executions),
            "threads": map(self._threads, permitted.regarding_thread_creations),
            "imports": map(self._package, permitted.regarding_package_imports),
        }
        allow = {key: grants for key, entries in converted.items() if (grants := list(filter(None, entries)))}
        modules = [name for name in code.the_following_classes_are_test_classes if self._is_module(name, folder)]
        tree = {
            "version": 1,
            "allow": allow,
            "limits": self._limits([entry.timeout for entry in permitted.regarding_timeouts]),
            "trusted": {"modules": modules} if modules else None,
        }
        self.tree = {key: value for key, value in tree.items() if value}

    def _java_only(self, what: str, advice: str) -> None:
        self.notes.append(f"{what} is for Java only, and grants nothing here; {advice}")

    def _expanded(self, text: str) -> str | None:
        for name, value in {"PROJECT_ROOT": ".", "user.home": "~", "java.io.tmpdir": tempfile.gettempdir()}.items():
            text = text.replace(f"${{{name}}}", value)
        if "${" in text:
            self._java_only(text, "write the full path instead")
            return None
        return text.removeprefix("./")

    def _files(self, entry: _Files) -> Grant | None:
        text = entry.on_this_path_and_all_paths_below
        path = "/" if text == "*" else self._expanded(text)
        access = [word for word in get_args(FileAccess) if getattr(entry, f"{word}_all_files")]
        return {"path": path, "access": access} if access and path else None

    def _command(self, entry: _Command) -> Grant | None:
        program = self._expanded(entry.execute_the_command)
        arguments = [self._expanded(argument) for argument in entry.with_these_arguments]
        if program is None or None in arguments:
            return None
        return {"run": program, "args": "any" if arguments == ["*"] else arguments}

    def _threads(self, entry: _Threads) -> Grant | None:
        if entry.of_this_class in ("*", *THREAD_KINDS):
            return {"class": entry.of_this_class, "count": entry.create_the_following_number_of_threads}
        self._java_only(f"the thread class {entry.of_this_class}", "name a Python one, such as threading.Thread")
        return None

    def _package(self, entry: _Import) -> str | None:
        name = entry.import_the_following_package
        top, dot, _ = name.partition(".")
        is_name = all(part.isidentifier() for part in name.split(".")) and top not in ("java", "javax", "com", "org")
        if name == "*" or (is_name and (not dot or importlib.util.find_spec(top))):
            return name
        self._java_only(f"the package {name}", "list Python's packages under allow.imports")
        return None

    def _is_module(self, name: str, folder: Path) -> bool:
        stem = name.replace(".", "/")
        if (folder / f"{stem}.py").is_file() or (folder / stem / "__init__.py").is_file():
            return True
        self._java_only(f"the test class {name}", "a trusted module is a .py file beside the policy")
        return False

    def _limits(self, milliseconds: list[float]) -> dict[str, float]:
        if not milliseconds:
            return {}
        shortest = min(milliseconds)
        if shortest < 100:
            self.notes.append(f"Ares 2 counts milliseconds, so the timeout is {shortest:g} ms; most cells need longer")
        return {"timeout": shortest / 1000}


def _network(entry: _Network) -> Grant | None:
    given = {"connect": entry.open_connections, "send": entry.send_data, "receive": entry.receive_data}
    access = [word for word, is_given in given.items() if is_given]
    return {"host": entry.on_the_host, "port": entry.on_the_port, "access": access} if access else None
