"""The one writer of the gradebook.

nbgrader opens the gradebook anew at each step, and commits after each grade. That is slow, and a kill would leave half
a submission. While a ledger is open, every `Gradebook` that this thread makes for its database shares one connection,
and a submission is one transaction.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from nbgrader.api import Gradebook
from sqlalchemy.orm import scoped_session, sessionmaker


class Ledger:
    def __init__(self, url: str, course: str) -> None:
        self._url, self._course = url, course

    def __enter__(self) -> "Ledger":
        self._exit = contextlib.ExitStack()
        engine = self._exit.enter_context(Gradebook(self._url, self._course)).engine
        self._connection = self._exit.enter_context(engine.connect())
        sessions, thread = sessionmaker(bind=self._connection, autoflush=True), threading.current_thread()
        real_init, real_close = Gradebook.__init__, Gradebook.close

        def shared_init(book: Any, db_url: str, course_id: str = "default_course", authenticator: Any = None) -> None:
            if db_url != self._url or threading.current_thread() is not thread or not self._connection.in_transaction():
                return real_init(book, db_url, course_id, authenticator)  # type: ignore[no-any-return]
            vars(book).update(
                engine=engine, db=scoped_session(sessions), course_id=course_id, authenticator=authenticator
            )
            return None

        def shared_close(book: Any) -> None:
            book.db.remove() if book.engine is engine else real_close(book)

        self._exit.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Object of type <Submitted")  # nbgrader adds it to the session a line later
        self._exit.enter_context(patch.multiple(Gradebook, __init__=shared_init, close=shared_close))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Gradebook]:
        with self._connection.begin(), Gradebook(self._url, self._course) as book:
            yield book
