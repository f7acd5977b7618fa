"""Hidden folders for work in progress. None outlives its run, however that ends."""

import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_LOCK_SUFFIX = ".fairneck-lock"
_OWNER_ONLY = 0o700
# A scheduler's request to stop, and a closed terminal. Windows has only the first.
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
# A worker on a cluster may still add its part while the folder is being removed.
_REMOVAL_ATTEMPTS = 10


@contextmanager
def draft_folder(beside: Path, mode: int = _OWNER_ONLY) -> Iterator[Path]:
    """A new folder that is removed after the block, unless it has been renamed.

    It has a lock file, which the system releases if the process is killed. That is how
    a later run tells an abandoned draft from one that is still being written.
    """
    folder = beside.with_name(f".{secrets.token_hex(6)}.{beside.name}")
    lock = folder.with_name(folder.name + _LOCK_SUFFIX)
    with _cleaning_up_on_signals(), _with_parents(folder):
        _clear_abandoned(folder.parent)
        try:
            with _held(lock):
                try:
                    folder.mkdir(mode)
                    yield folder
                finally:
                    _remove(folder)
        finally:
            _remove_lock(lock)


@contextmanager
def _held(lock: Path) -> Iterator[None]:
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if sys.platform != "win32":
            # Where the file system has no locks, no later run can take one either, so
            # the draft is safe.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _clear_abandoned(parent: Path) -> None:
    for lock in parent.glob(f".*{_LOCK_SUFFIX}"):
        # An error means that the draft's run is alive, or is another user's.
        with suppress(OSError):
            if sys.platform == "win32":
                # Windows refuses to delete a file that a process has open.
                lock.unlink()
                _remove(lock.with_suffix(""))
            else:
                with lock.open("rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(lock.with_suffix(""))
                    _remove_lock(lock)


def _remove(folder: Path) -> None:
    for _ in range(_REMOVAL_ATTEMPTS):
        if folder.exists():
            shutil.rmtree(folder, ignore_errors=True)


def _remove_lock(lock: Path) -> None:
    """A draft that is still there keeps its lock file, so the next run tries again."""
    with suppress(OSError):
        if not lock.with_suffix("").exists():
            lock.unlink()


@contextmanager
def _with_parents(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and take them away again if they stay empty."""
    missing = [parent for parent in path.parents if not parent.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for parent in missing:
                parent.rmdir()


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """On SIGTERM, run the `finally` blocks that Python would skip, and then die."""
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        # A second signal must not break off the cleaning.
        if not received:
            received.append(number)
            raise SystemExit(128 + number)

    # Only the main thread may set a handler, and a program's own handler stays.
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [
        each
        for each in _STOP_SIGNALS
        if is_main and signal.getsignal(each) == signal.SIG_DFL
    ]
    try:
        for each in unhandled:
            signal.signal(each, unwind)
        yield
    finally:
        for each in unhandled:
            signal.signal(each, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
