"""Standard output and error that never block, never raise, and obey no escape code."""

import contextlib
import errno
import io
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

_MOST_WAITING = 8 << 20
"""Bytes that are kept for a reader that has stopped reading."""
_PIECE = 1024
_PATIENCE = 3.0
"""Seconds for which a command that is over waits for a reader that takes nothing."""
_READER_GONE = errno.EPIPE, errno.EIO, errno.EBADF, errno.ECONNRESET, errno.EINVAL


class Escaping(io.TextIOBase):
    """Writes to `target`, with control characters spelt out. Only our own drawing bypasses it."""

    def __init__(self, target: TextIO) -> None:
        self.target = target
        self.write_text: Callable[[str], object] = target.write
        """The live table takes this over, to print above itself."""

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # this is how Click tells text streams from binary ones
            raise TypeError(f"write() takes text, not {type(text).__name__}")
        if text.replace("\n", "").isprintable():
            self.write_text(text)
        else:
            from ranvier.pipeline.base.text import printable  # late, so that --help answers at once

            self.write_text(printable(text))
        return len(text)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        """False, so that libraries send no colours."""
        return False

    def fileno(self) -> int:
        return self.target.fileno()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.target.encoding

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)


class _Spool(io.RawIOBase):
    """Hands bytes to a thread, which alone waits for the reader."""

    def __init__(self, stream: TextIO) -> None:
        self.error: OSError | None = None
        """Why output was lost, unless it was because the reader had gone."""
        self._stream = stream
        # Unbuffered, as a thread stuck in a buffer's lock would abort the interpreter's exit.
        self._file: Any = getattr(stream.buffer, "raw", stream.buffer)
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._counting = threading.Lock()
        self._taken = self._passed = 0
        self._is_skipping = self._is_broken = False
        self._owner: int | None = os.getpid()
        self._thread = threading.Thread(target=self._pass_on, name="ranvier-output", daemon=True)
        self._thread.start()

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        piece = bytes(data)
        if self._owner != os.getpid():  # in a forked child, or after `finish`
            self._write_through(piece)
            return len(piece)
        with self._counting:
            was_skipping = self._is_skipping
            room = _MOST_WAITING // 2 if was_skipping else _MOST_WAITING
            self._is_skipping = self._taken - self._passed > room
            if not (self._is_skipping and was_skipping):
                mark = b"\n[Output is left out here, as nothing was reading it.]\n"
                self._waiting.put(kept := mark if self._is_skipping else piece)
                self._taken += len(kept)
        return len(piece)

    def finish(self) -> None:
        self._waiting.put(None)
        passed = -1
        try:
            while self._thread.is_alive() and passed < (passed := self._passed):
                self._thread.join(_PATIENCE)
        finally:
            self._owner = None
            if self._is_broken or self._passed < self._taken:  # or the exit would meet it too
                with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
                    os.dup2(nowhere.fileno(), self.fileno())

    def _pass_on(self) -> None:
        while (data := self._waiting.get()) is not None:
            for start in range(0, len(data), _PIECE):
                self._write_through(piece := data[start : start + _PIECE])
                self._passed += len(piece)

    def _write_through(self, data: bytes) -> None:
        try:
            while data:
                if (written := self._file.write(data)) is None:  # a full pipe that does not block
                    time.sleep(0.01)
                data = data[written:]
        except ValueError:  # it has been closed
            pass
        except OSError as error:
            if error.errno in _READER_GONE:
                self._is_broken = True
            else:
                self.error = error


@contextlib.contextmanager
def guarded_streams() -> Iterator[None]:
    """Raises OSError at the end if standard output is a file that could not be written."""
    os.environ["RAY_COLOR_PREFIX"] = "0"  # or each line that a node prints would show the codes
    out, err = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    with contextlib.ExitStack() as stack:
        to_err = _open_spool(err, stack)
        # One queue for one terminal or file keeps the lines in order.
        to_out = to_err if _are_one_file(out, err) else _open_spool(out, stack)
        stack.enter_context(contextlib.redirect_stdout(_as_text(to_out, out)))
        stack.enter_context(contextlib.redirect_stderr(_as_text(to_err, err)))
        yield
    if to_out and to_out.error:
        raise OSError(f"standard output is incomplete: {to_out.error.strerror}")


def _open_spool(stream: TextIO, stack: contextlib.ExitStack) -> _Spool | None:
    """None for a stream in memory, which cannot block."""
    if not hasattr(stream, "buffer"):
        return None
    with contextlib.suppress(OSError):
        stream.flush()
    spool = _Spool(stream)
    stack.callback(spool.finish)
    return spool


def _as_text(spool: Any, stream: TextIO) -> Any:
    if spool is None:
        return Escaping(stream)
    return Escaping(_Text(spool, stream.encoding, "backslashreplace", write_through=True))


class _Text(io.TextIOWrapper):
    """A text stream that leaves its spool open."""

    def close(self) -> None:
        """Two may share one spool, and either may be collected first."""


def _are_one_file(first: TextIO, second: TextIO) -> bool:
    try:
        return os.name == "posix" and os.path.sameopenfile(first.fileno(), second.fileno())
    except (OSError, ValueError):
        return False
