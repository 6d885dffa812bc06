"""The one writer of the gradebook.

nbgrader opens the gradebook anew at each step, and commits after each grade. That is slow, and a kill would leave half
a submission. So all steps share one connection, and a transaction holds one or more whole submissions.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

from nbgrader.api import Gradebook
from sqlalchemy import event
from sqlalchemy.engine import Connection, make_url
from sqlalchemy.exc import OperationalError

from ares_kernel.hosts.nbgrader import gradebooks_sharing
from ares_kernel.nbgrader.gradebook.queries import GradebookQueries
from ares_kernel.util.file_writing import CannotWrite

T = TypeVar("T")
_UNWRITABLE = ("SQLITE_FULL", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_IOERR")


class GradebookWriter:
    """Makes transactions on the shared connection, for the thread that opened it."""

    def __init__(self, connection: Connection, url: str, course: str) -> None:
        self._connection = connection
        self._url = url
        self._course = course

    @contextlib.contextmanager
    def transaction(self, keep: bool = True) -> Iterator[Gradebook]:
        """If `keep` is false, the transaction is rolled back at the end."""
        with _naming_the_obstacle(self._url), self._connection.begin() as transaction:
            with Gradebook(self._url, self._course) as book:
                yield book
            if not keep:
                transaction.rollback()

    @contextlib.contextmanager
    def batch(self, keep: bool) -> Iterator[None]:
        """Opens a transaction in which `attempt` can be called."""
        with self.transaction(keep):
            if self._connection.dialect.name == "sqlite":
                # Python's driver begins none for a savepoint. And SQLite waits for another writer only at the start.
                self._connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    def attempt(self, work: Callable[[], T]) -> T | Exception:
        """Runs `work` in a savepoint, and returns its error if it fails. An error that is raised ends the batch."""
        execute = self._connection.exec_driver_sql
        execute("SAVEPOINT submission")
        result: T | Exception
        try:
            result = work()
        except Exception as error:
            if isinstance(error, CannotWrite) or not self._connection.in_transaction():
                raise
            execute("ROLLBACK TO SAVEPOINT submission")
            result = error
        execute("RELEASE SAVEPOINT submission")
        return result

    def queries(self, assignment: str) -> GradebookQueries:
        return GradebookQueries(self._connection, assignment)

    def require_unlocked(self) -> None:
        """Detects a locked database before the run has removed any earlier result."""
        if self._connection.dialect.name == "sqlite":
            with self.transaction(keep=False):
                self._connection.exec_driver_sql("BEGIN EXCLUSIVE")


@contextlib.contextmanager
def _naming_the_obstacle(url: str) -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        _raise_if_obstacle(url, error.orig)
        raise


def _raise_if_obstacle(url: str, error: BaseException | None) -> None:
    code = getattr(error, "sqlite_errorname", "")
    place = f"the gradebook {make_url(url).database}"
    if code.startswith(_UNWRITABLE):
        raise CannotWrite.to(place, str(error), is_full=code == "SQLITE_FULL") from None
    if code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        raise CannotWrite(
            f"{place} is locked by another program, such as a database browser or a"
            " notebook that has it open; close that, and run this again"
        ) from None


@contextlib.contextmanager
def open_gradebook(url: str, course: str) -> Iterator[GradebookWriter]:
    with (
        _naming_the_obstacle(url),
        Gradebook(url, course) as book,
        book.engine.connect() as connection,
        warnings.catch_warnings(),
        gradebooks_sharing(connection, url),
    ):
        warnings.filterwarnings("ignore", "Object of type <Submitted")  # nbgrader adds it to the session a line later
        # At once, because nbgrader's own methods would log a traceback, and call it an invalid entry.
        event.listen(book.engine, "handle_error", lambda context: _raise_if_obstacle(url, context.original_exception))
        yield GradebookWriter(connection, url, course)
