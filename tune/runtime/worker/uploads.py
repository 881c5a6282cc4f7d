"""Move an attempt's checkpoints, agent and video between its folder and the store. Failing never costs a result."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import tenacity

from tune.core.errors import TuneError
from tune.core.text import as_file_name
from tune.runtime.lifecycle.claim import Claim
from tune.storage.artifacts import contents, files, kept
from tune.storage.artifacts.stores import StoreFailed
from tune.storage.database import Database
from tune.storage.outages import DatabaseFull, retry_on_outage
from tune.study.bundling import pieces_of

log = logging.getLogger("tune")
RETRY_SECONDS = (1, 4, 15)  # These are the pauses between tries on a store that fails.
SECONDS_AFTER_SHUTDOWN = 3  # A stopped worker can spare this long, and still record its run as interrupted.


class CutShort(Exception):
    """The worker must leave, or the attempt is no longer wanted."""


class Transfers:
    def __init__(
        self, db: Database, claim: Claim, shutdown: threading.Event, called_off: threading.Event
    ) -> None:
        self.db = db
        self.claim = claim
        self.shutdown = shutdown
        self.called_off = called_off
        self._deadline = math.inf

    def upload(self, kind: kept.Kind, path: Path | None) -> bool:
        """Return whether the file was stored. Raise CutShort if the worker had to give it up."""
        if path is None:
            return False
        run = self.claim.run
        stem = "agent" if run.task is None else f"agent_{as_file_name(run.task)}"
        study, attempt = self.claim.study, self.claim.attempt

        def send(file: BinaryIO) -> None:
            size, pieces = file.seek(0, 2), self._while_wanted(pieces_of(file), kind)
            file.seek(0)
            location = _retry_unless_full(lambda: files.store_here(self.db, study.id, study.artifact_store))
            with contents.uploaded(
                self.db, location, pieces, size, _retry_unless_full, attempt.id
            ) as content:
                _retry_unless_full(lambda: kept.adopt(self.db, attempt, kind, content, stem))

        try:
            with path.open("rb") as file:
                self._retrying(lambda: send(file))
        except (TuneError, OSError) as error:
            if not (kind == "checkpoint" and isinstance(error, FileNotFoundError)):  # There is a later one.
                log.warning("The %s of %s was not stored: %s", kind, self.claim.label, error)
            return False
        return True

    def upload_checkpoint(self, path: Path) -> None:
        with contextlib.suppress(CutShort):
            self.upload("checkpoint", path)
            self.remove_orphans()

    def download_checkpoint(self, path: Path) -> Path | None:
        def fetch() -> None:
            if reader := kept.open_of_run(self.db, self.claim.run.id, "checkpoint"):
                with path.open("wb") as file:
                    file.writelines(self._while_wanted(pieces_of(reader), "checkpoint"))

        try:
            self._retrying(lambda: retry_on_outage(fetch))
        except TuneError as error:
            log.warning("%s starts again, without its checkpoint: %s", self.claim.label, error)
            return None
        return path if path.exists() else None

    def remove_orphans(self) -> None:
        if not self.shutdown.is_set():
            contents.remove_orphans(self.db, self.claim.study.artifact_store)

    def _retrying(self, action: Callable[[], None]) -> None:
        def pause(seconds: float) -> None:
            if self.shutdown.wait(seconds) or self.called_off.is_set():
                raise CutShort

        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreFailed),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_SECONDS)),
            stop=tenacity.stop_after_attempt(len(RETRY_SECONDS) + 1),
            sleep=pause,
            reraise=True,
        )(action)

    def _while_wanted(self, pieces: Iterator[bytes], kind: kept.Kind) -> Iterator[bytes]:
        """A study that is stopped still wants the agent of a run that has completed."""
        for piece in pieces:
            if self.shutdown.is_set() or (self.called_off.is_set() and kind == "checkpoint"):
                self._deadline = min(self._deadline, time.monotonic() + SECONDS_AFTER_SHUTDOWN)
            if time.monotonic() > self._deadline:
                raise CutShort
            yield piece


def _retry_unless_full(action: Callable[[], Any]) -> Any:
    """Retry through an outage, but not on a full disk, where the result needs what room there is."""

    def unless_full() -> Any:
        try:
            return action()
        except DatabaseFull as error:
            raise TuneError(str(error)) from error

    return retry_on_outage(unless_full)
