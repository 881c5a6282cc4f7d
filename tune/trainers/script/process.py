"""Start a script, read what it prints while it runs, and end it with its children."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import termios
import time
import tty
from pathlib import Path

import psutil

KEPT_BYTES = 2**20  # Half of it is from the start of the output, and half from the end.
MAX_LINE_BYTES = 2**16
DRAIN_SECONDS = 0.5  # A process that the script left behind may hold its output open for ever.
GRACE_SECONDS = 1.0
IDLE_SHARE = 0.005  # A script that uses less of a core than this is only waiting.
CPU_POLL_SECONDS = 10.0
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")


def decoded(output: bytes | bytearray) -> str:
    """Without colours. Backspaces redraw a line, as a carriage return does."""
    return _ESCAPE.sub("", output.decode(errors="replace")).replace("\b", "\r")


class Log:
    def __init__(self) -> None:
        self._head, self._tail, self._size = bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_BYTES // 2 - len(self._head)
        self._size += len(chunk)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -KEPT_BYTES // 2]

    def content(self) -> bytes:
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{missing:,} bytes are left out here]\n".encode() if missing else b""
        return bytes(self._head + gap + self._tail)

    def lines(self) -> list[str]:
        """As a terminal would show them, without the empty ones."""
        shown = (line.rstrip().rpartition("\r")[2] for line in decoded(self.content()).split("\n"))
        return list(filter(None, shown))


class Process:
    """Its standard output is a terminal, since most languages would hold lines back from a pipe."""

    def __init__(self, words: list[str], cwd: Path, env: dict[str, str]) -> None:
        self.log, self.printed, self.errors = Log(), Log(), Log()
        self._stdout, terminal = pty.openpty()
        tty.setraw(terminal)
        termios.tcsetwinsize(terminal, (50, 400))  # A wrapped line would part a name from its value.
        self._stderr, errors = os.pipe()
        self._open = [self._stdout, self._stderr]
        self._partial = dict.fromkeys(self._open, b"")
        self._active_at = self._polled_at = time.monotonic()
        self._cpu_seconds = 0.0
        self._exited_at: float | None = None
        try:
            self._popen = subprocess.Popen(
                words,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=terminal,
                stderr=errors,
                process_group=0,
            )
        finally:
            os.close(terminal)
            os.close(errors)

    @property
    def status(self) -> int | None:
        """It is None until the script has exited and its output has been read."""
        if self._popen.poll() is not None:
            self._exited_at = self._exited_at or time.monotonic()
            if not self._open or time.monotonic() > self._exited_at + DRAIN_SECONDS:
                return self._popen.returncode
        return None

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    def idle_seconds(self) -> float:
        """For how long it and its children have printed nothing and hardly computed."""
        now = time.monotonic()
        if now - max(self._polled_at, self._active_at) > CPU_POLL_SECONDS:
            used = 0.0
            with contextlib.suppress(psutil.Error):  # One that has just ended changes the sum too.
                script = psutil.Process(self._popen.pid)
                for process in (script, *script.children(recursive=True)):
                    used += sum(process.cpu_times()[:4])
            if abs(used - self._cpu_seconds) > IDLE_SHARE * (now - self._polled_at):
                self._active_at = now
            self._polled_at, self._cpu_seconds = now, used
        return now - self._active_at

    def read(self, seconds: float) -> list[str]:
        """The whole lines of standard output that come within that time, and those of standard error."""
        deadline = time.monotonic() + seconds
        chunks = {handle: [partial] for handle, partial in self._partial.items()}
        while self._open and (left := deadline - time.monotonic()) > 0:
            for handle in select.select(self._open, [], [], left)[0]:
                chunk = b""
                with contextlib.suppress(OSError):  # A terminal's end is an error on Linux.
                    chunk = os.read(handle, 2**16)
                if not chunk:
                    self._open.remove(handle)
                self.log.add(chunk)
                (self.printed if handle == self._stdout else self.errors).add(chunk)
                chunks[handle].append(chunk)
                self.note_activity()
        if not self._open:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(max(deadline - time.monotonic(), 0))
        texts = []
        for handle, parts in chunks.items():
            whole, newline, partial = b"".join(parts).rpartition(b"\n")
            self._partial[handle] = partial[-MAX_LINE_BYTES:]
            texts.append(decoded(whole + newline))
        return texts

    def last_lines(self) -> list[str]:
        """What followed the last newline of each."""
        return list(map(decoded, self._partial.values()))

    def end(self) -> None:
        """The supervisor ends any process that has left the group."""
        self._signal(signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        while self._popen.poll() is None and time.monotonic() < deadline:
            self.read(0.02)
        self._signal(signal.SIGKILL)
        self._popen.wait()
        os.close(self._stdout)
        os.close(self._stderr)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)
