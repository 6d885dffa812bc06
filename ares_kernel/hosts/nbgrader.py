"""Every private name of nbgrader, nbconvert and jupyter_client that Ares touches, and every patch of their classes.

Each patch says why no supported hook will do. `test_nbgrader_names.py` checks these names against the installed
versions. Importing this module imports nbgrader, which takes seconds, so workers never do.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict
from unittest.mock import patch

from jupyter_client.provisioning.provisioner_base import KernelProvisionerBase
from nbconvert.exporters.exporter import Exporter, ResourcesDict
from nbformat import NotebookNode
from nbgrader.api import Gradebook
from nbgrader.apps import api
from nbgrader.converters import Autograde
from nbgrader.converters.base import BaseConverter
from nbgrader.preprocessors import ClearHiddenTests
from nbgrader.validator import Validator
from sqlalchemy.engine import Connection
from sqlalchemy.orm import scoped_session, sessionmaker

Processed = tuple[NotebookNode, ResourcesDict]
Preprocessor = Callable[[NotebookNode, ResourcesDict], Processed]


class FailedCell(TypedDict):
    """An entry in Validate's dialog. `error` is HTML."""

    source: str
    error: str
    raw_error: str


class Validation(TypedDict, total=False):
    """What `Validator.validate` returns. It has other keys where cells were changed."""

    failed: list[FailedCell]


class ApiResponse(TypedDict, total=False):
    """What `NbGraderAPI` returns for a converter's run, and the Formgrader's dialog shows."""

    success: bool
    log: str
    error: str


# Taken once, so that a config that is loaded again does not wrap a wrapper.
_capture_log = api.capture_log
_init_notebooks = Autograde.init_notebooks
stock_validate: Callable[[Validator, str], Validation] = Validator.validate
stock_validate_and_print: Callable[[Validator, str], None] = Validator.validate_and_print


def input_folder(converter: BaseConverter, assignment: str, student: str) -> Path:
    return Path(converter._format_source(assignment, student))


def output_folder(converter: BaseConverter, assignment: str, student: str) -> Path:
    return Path(converter._format_dest(assignment, student))


def mix_into(converter: BaseConverter, before: type, after: tuple[type, ...]) -> None:
    """Adds mixins around a converter's class. nbgrader's applications and its API have no setting for that class."""
    own = type(converter)
    converter.__class__ = type(own.__name__, (before, own, *after), {})


def skip_notebook_search(when: Callable[[BaseConverter], bool]) -> None:
    """Autograde gives up if no file has a notebook's name, and does so before any hook or exporter is used."""

    @functools.wraps(_init_notebooks)
    def init_notebooks(converter: BaseConverter) -> None:
        if when(converter):
            converter.assignments = {}
            converter.notebooks = []
        else:
            _init_notebooks(converter)

    Autograde.init_notebooks = init_notebooks


def amend_answers(amend: Callable[[object, ApiResponse], ApiResponse]) -> None:
    """`NbGraderAPI` turns every exception into a traceback, and has no hook for what it answers."""

    def capture_log(app: object, *arguments: object, **options: object) -> ApiResponse:
        return amend(app, _capture_log(app, *arguments, **options))

    api.capture_log = capture_log


def replace_validation(
    validate: Callable[[Validator, str], Validation], validate_and_print: Callable[[Validator, str], None]
) -> None:
    """`Validator` has no setting for its steps or its class, and one for its kernel would apply to every notebook."""
    Validator.validate = validate
    Validator.validate_and_print = validate_and_print


def remove_hidden_test_region(clearer: ClearHiddenTests, cell: NotebookNode) -> bool:
    """Returns whether it removed a region. The public `preprocess_cell` does not say, and rejects ungraded cells."""
    return bool(clearer._remove_hidden_test_region(cell))


@contextlib.contextmanager
def gradebooks_sharing(connection: Connection, url: str) -> Iterator[None]:
    """While `connection` is in a transaction, each `Gradebook` that this thread opens at `url` joins it.

    nbgrader's preprocessors each open their own from a URL, and take no connection.
    """
    sessions = sessionmaker(bind=connection, autoflush=True)
    thread = threading.current_thread()
    stock_init = Gradebook.__init__
    stock_close = Gradebook.close

    def init(book: Gradebook, db_url: str, course_id: str = "default_course", authenticator: object = None) -> None:
        if db_url == url and threading.current_thread() is thread and connection.in_transaction():
            book.engine = connection.engine
            book.db = scoped_session(sessions)
            book.course_id = course_id
            book.authenticator = authenticator
        else:
            stock_init(book, db_url, course_id, authenticator)

    def close(book: Gradebook) -> None:
        if book.engine is connection.engine:
            book.db.remove()
        else:
            stock_close(book)

    with patch.multiple(Gradebook, __init__=init, close=close):
        yield


def preprocessors_of(exporter: Exporter) -> list[Preprocessor]:
    """nbconvert can append a preprocessor, but cannot list, reorder or remove them."""
    return list(exporter._preprocessors)


def set_preprocessors(exporter: Exporter, steps: Iterable[object]) -> None:
    """A step is anything that `register_preprocessor` takes: a class, its name, or a callable."""
    exporter._preprocessors = []
    for step in steps:
        exporter.register_preprocessor(step)


def forget_notebooks(exporter: Exporter) -> None:
    """An exporter keeps the metadata of each notebook that it has seen, which would grow with the class."""
    exporter._nb_metadata = {}


def complete_resources(exporter: Exporter, resources: Mapping[str, object]) -> ResourcesDict:
    """Returns the resources as the exporter would pass them to its preprocessors."""
    completed: ResourcesDict = exporter._init_resources(resources)
    return completed


@contextlib.contextmanager
def kernels_refused(error: Callable[[], Exception]) -> Iterator[None]:
    """Stops jupyter_client from starting kernels. A custom provisioner would miss kernelspecs that name another one."""

    async def refuse(*_: object, **__: object) -> None:
        raise error()

    with patch.object(KernelProvisionerBase, "pre_launch", refuse):
        yield
