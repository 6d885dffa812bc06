"""Reads a process's figures through a thread that is still running.

A process can outlive its main thread. Its own entry in /proc then shows no memory and no descriptors, but the entry of
any other thread still shows those of the whole process.
"""

import logging
import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil

log = logging.getLogger(__name__)

T = TypeVar("T")
_ATTEMPTS = 20
_GONE = (FileNotFoundError, ProcessLookupError)


class Unmeasurable(Exception):
    """A process is running, but its figures cannot be read."""


def threads_of(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except _GONE:
        return []


def _is_live(thread: int) -> bool:
    """A thread that exits gives up its memory before its descriptors."""
    if sys.platform != "linux":
        return psutil.pid_exists(thread)
    try:
        return not Path(f"/proc/{thread}/statm").read_bytes().startswith(b"0 ")
    except _GONE:
        return False


def measured(pid: int, read: Callable[[int], T]) -> T | None:
    """Calls `read` with the id of a live thread. Returns None if the process has ended, or raises Unmeasurable."""
    thread = pid
    for _ in range(_ATTEMPTS):
        try:
            value = read(thread)
            if _is_live(thread):  # checked afterwards, because a thread that exits meanwhile reports zeros
                return value
        except (psutil.Error, OSError) as error:
            log.debug("Thread %d cannot be measured: %r", thread, error)
        try:
            threads = threads_of(pid)
            random.shuffle(threads)  # a fixed order could follow the order in which they exit
            thread = next(filter(_is_live, threads), 0)
            if not thread and set(threads_of(pid)).issubset(threads):
                return None
        except OSError as error:
            raise Unmeasurable(pid) from error
        thread = thread or pid
    raise Unmeasurable(pid)
