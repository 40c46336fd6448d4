"""Lets an operator that was restarted in its pod know that the Lease's holder is dead.

While it leads, a process keeps a lock on a file that is named after it. The kernel drops the lock when the
process dies, and the file outlasts a container.
"""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def noted_as_alive(identity: str) -> Iterator[None]:
    """Where no file can be written, a later process waits for the Lease as any other does."""
    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(_path(identity).open("x"))
            stack.callback(forget, identity)
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(identity)
            file.flush()
        yield


def has_crashed_here(identity: str) -> bool:
    with suppress(OSError, ValueError), _path(identity).open() as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return os.fstat(file.fileno()).st_uid == os.geteuid() and file.read() == identity
    return False


def forget(identity: str) -> None:
    with suppress(OSError):
        _path(identity).unlink()


def _path(identity: str) -> Path:
    folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return Path(folder, f"anarchy-leader-{hashlib.sha256(identity.encode()).hexdigest()[:16]}")
