"""Sends the shared files to a Dask worker when it gets the first job that needs them.

They are sent in pieces to the worker's local folder, which Dask cleans up if the grader cannot.
"""

import hashlib
import logging
import os
import pickle
import shutil
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import distributed

from ares_kernel.grading.files import Files, SharedFiles
from ares_kernel.grading.run.jobs import GradingJob, JobOutcome
from ares_kernel.grading.run.pools import work
from ares_kernel.util.errors import SetupError

log = logging.getLogger(__name__)

PIECE_BYTES = 8 * 2**20
_MAX_PIECES = 1000  # in one message


@dataclass(frozen=True)
class FilesMissing:
    """A worker's reply to a job whose shared files it does not have."""

    worker: str


@dataclass(frozen=True)
class _Piece:
    """A chunk of one file."""

    name: str
    offset: int
    data: bytes
    mode: int


def _folder(worker: distributed.Worker, name: str) -> Path:
    return Path(worker.local_directory, name).resolve()


def work_on_worker(job: GradingJob, pickled_files: bytes, store: str) -> JobOutcome | FilesMissing:
    """Runs a job on a worker, with that worker's copy of the shared files."""
    files: Files = pickle.loads(pickled_files)
    if not job.shared:
        return work(job, files)
    worker = distributed.get_worker()
    folder = _folder(worker, store)
    if not folder.exists():
        return FilesMissing(worker.address)
    config = job.config.changed(
        secret=(*job.config.secret, str(folder.parent)),  # the parent contains the other assignments' files
    ).for_grading(shared={name: str(folder / name) for name in job.config.grading.shared})
    shared = {name: replace(file, path=folder / name) for name, file in job.shared.items()}
    return work(replace(job, config=config, shared=shared), files)


def _has(store: str, dask_worker: distributed.Worker) -> bool:
    return _folder(dask_worker, store).exists()


def _receive(store: str, pieces: list[_Piece], dask_worker: distributed.Worker) -> None:
    for piece in pieces:
        path = _folder(dask_worker, f"{store}.part") / piece.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, piece.mode & 0o777 | 0o600), "wb") as file:
            file.seek(piece.offset)
            file.write(piece.data)


def _complete(store: str, dask_worker: distributed.Worker) -> None:
    _folder(dask_worker, f"{store}.part").rename(_folder(dask_worker, store))


def _remove(root: str, dask_worker: distributed.Worker) -> None:
    if (folder := _folder(dask_worker, root)).exists():
        shutil.rmtree(folder)


def _pieces(files: SharedFiles) -> Iterator[_Piece]:
    for name, shared in files.items():
        with shared.path.open("rb") as file:
            found = os.fstat(file.fileno())
            if (found.st_size, found.st_mtime_ns) != (shared.size, shared.mtime_ns):
                raise SetupError(f"the shared file {name} has changed since grading began; grade again")
            for offset in range(0, max(shared.size, 1), PIECE_BYTES):
                yield _Piece(name, offset, file.read(PIECE_BYTES), found.st_mode)


def _messages(files: SharedFiles) -> Iterator[list[_Piece]]:
    """Groups pieces into messages, so that small files are sent together."""
    message: list[_Piece] = []
    size = 0
    for piece in _pieces(files):
        message.append(piece)
        size += len(piece.data)
        if size >= PIECE_BYTES or len(message) >= _MAX_PIECES:
            yield message
            message = []
            size = 0
    yield message


class FileSender:
    """Sends and removes the shared files of one grading run. It runs in the grader, and is thread-safe."""

    def __init__(self, client: distributed.Client) -> None:
        self._client = client
        self._root = f"ares-shared-{uuid.uuid4().hex}"
        self._sending = threading.Lock()
        self._is_closed = False
        self._supplied: set[str] = set()

    def store_of(self, job: GradingJob) -> str:
        """Returns the folder for a job's files, relative to the worker's local folder. Each assignment has one."""
        return f"{self._root}/{hashlib.sha256(os.fsencode(job.config.folder)).hexdigest()[:16]}"

    def supply(self, job: GradingJob, worker: str) -> None:
        try:
            with self._sending:
                self._send(job.shared, self.store_of(job), worker)
        except Exception:
            if worker in self._client.nthreads():
                raise
            log.debug("%s left while it was receiving the shared files", worker, exc_info=True)

    def _send(self, files: SharedFiles, store: str, worker: str) -> None:
        if self._client.run(_has, store, workers=[worker])[worker]:
            return  # they were already sent for another job
        for message in _messages(files):
            if self._is_closed:
                raise SetupError("grading has ended")
            self._supplied.add(worker)
            self._client.run(_receive, store, message, workers=[worker])
        self._client.run(_complete, store, workers=[worker])

    def close(self) -> None:
        self._is_closed = True
        with self._sending:
            if not self._supplied:
                return
            try:
                if present := [worker for worker in self._client.nthreads() if worker in self._supplied]:
                    self._client.run(_remove, self._root, workers=present)
            except Exception as error:
                log.warning("%s may be left in a worker's folder until that worker ends: %s", self._root, error)
