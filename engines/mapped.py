"""Guards a memory-mapped file against being copied over while it is in use.

A copy empties the file and fills it again, so its readers would die of a bus error, or go on with
other weights. On Linux a lease makes the writer wait for the use that is under way. Every later
use then sees that the file has changed.
"""

import os
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

from talkport.errors import BundleError

_WRITER_SECONDS = 0.25  # in which one who has opened the file will have emptied it


class MappedFile:
    """Read its mapping only inside `with`. It is thread-safe."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._stamp = self._read_stamp()
        self._leased = False  # at the last use

    @property
    def overwritten(self) -> bool:
        """To rename or delete it does no harm."""
        return self._read_stamp() != self._stamp

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            was_leased, self._leased = self._leased, self._lease(held=True)
            if was_leased and not self._leased:
                time.sleep(_WRITER_SECONDS)
            if self.overwritten:
                raise BundleError(
                    f"{self._path} was overwritten after it was loaded. Load the bundle again."
                )
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._leased:
            self._lease(held=False)
        self._lock.release()

    def _read_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file)
        return status.st_size, status.st_mtime_ns

    def _lease(self, *, held: bool) -> bool:
        """It fails if the file is another user's, or is open for writing."""
        if sys.platform != "linux":
            return False
        import fcntl

        try:
            # A writer is announced by a signal. The usual one would kill, and this one is ignored.
            fcntl.fcntl(self._file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_RDLCK if held else fcntl.F_UNLCK)
        except OSError:
            return False
        return True
