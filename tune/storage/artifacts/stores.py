"""Where the bytes lie: in the database, or in the folder or the bucket that TUNE_ARTIFACTS names."""

import contextlib
import functools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from tune.core.errors import InputError, TuneError, missing_extra
from tune.study.bundling import MAX_BYTES

log = logging.getLogger("tune")
Location = str | None  # None is the database
MAX_BYTES_IN_DATABASE = 256 * 2**20
PIECE_BYTES = 8 * 2**20
_S3 = re.compile(r"s3://(?P<bucket>[\w.-]+)(/(?P<prefix>[^@?]*))?")


class StoreFailed(TuneError):
    pass


class StoreAway(StoreFailed):
    """It does not answer, so the next request would only wait as long."""


class Store(Protocol):
    def write(self, content_id: str, source: BinaryIO) -> None: ...

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        """Where the piece that holds this position starts, and its bytes. None are left of one that is gone."""

    def size(self, content_id: str) -> int:
        """It is 0 for one that is not there."""

    def remove(self, content_id: str) -> None:
        """Whole, in part, or never written."""


def configured_location() -> Location:
    text = os.environ.get("TUNE_ARTIFACTS", "").strip()
    if _S3.fullmatch(text):
        return text.rstrip("/")
    if "://" in text:  # not shown, since it may hold a key
        raise InputError(
            "TUNE_ARTIFACTS must be s3://BUCKET/PREFIX or a folder. "
            "S3's credentials and endpoint go in AWS's own variables, such as AWS_ENDPOINT_URL."
        )
    return os.path.abspath(Path(text).expanduser()) if text else None  # noqa: PTH100 (links differ by machine)


def max_bytes(location: Location) -> int:
    return MAX_BYTES if location else MAX_BYTES_IN_DATABASE


def outside_store(location: str) -> Store:
    return _bucket(location) if _S3.fullmatch(location) else _Folder(Path(location))


def locate(content_id: str, written_to: Location) -> Location:
    """Where it is now. TUNE_ARTIFACTS wins if it holds it, since a store may be moved or mounted elsewhere."""
    is_elsewhere = (
        written_to and written_to != os.environ.get("TUNE_ARTIFACTS") and is_in_configured(content_id)
    )
    return configured_location() if is_elsewhere else written_to


def is_in_configured(content_id: str) -> bool:
    with contextlib.suppress(TuneError):
        return bool((location := configured_location()) and outside_store(location).size(content_id))
    return False


@functools.cache
def warn_once(text: str) -> None:
    log.warning("Warning: %s", text)


@contextlib.contextmanager
def _failing_as(
    location: object, *errors: type[Exception], away: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = (OSError, *errors, *away)
    try:
        yield
    except failures as error:
        cause = getattr(error, "strerror", None) or error
        failure = StoreAway if isinstance(error, away) else StoreFailed
        raise failure(f"Cannot use the artifact store {location}: {cause}") from error


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, content_id: str, source: BinaryIO) -> None:
        with _failing_as(self._path), (self._path / content_id).open("xb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())  # before the database says that it is there

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        with (
            _failing_as(self._path),
            contextlib.suppress(FileNotFoundError),
            (self._path / content_id).open("rb") as file,
        ):
            file.seek(position)
            return position, file.read(PIECE_BYTES)
        return position, b""

    def size(self, content_id: str) -> int:
        with _failing_as(self._path), contextlib.suppress(FileNotFoundError):
            return (self._path / content_id).stat().st_size
        return 0

    def remove(self, content_id: str) -> None:
        with _failing_as(self._path):
            self._path.stat()  # On a machine without the folder, it is not gone.
            (self._path / content_id).unlink(missing_ok=True)


class _Bucket:
    def __init__(self, location: str) -> None:
        try:
            import boto3
            from boto3.s3.transfer import TransferConfig
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise missing_extra(f"The artifact store {location}", "s3") from None
        self._name, _, prefix = location.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._failing = functools.partial(
            _failing_as, location, ClientError, ValueError, away=(BotoCoreError,)
        )
        with self._failing():
            # A server that does not know trailing checksums stores their framing as part of the file.
            checksums = dict.fromkeys(
                ("request_checksum_calculation", "response_checksum_validation"), "when_required"
            )
            settings = Config(connect_timeout=10, retries={"mode": "standard"}, **checksums)
            self._client = boto3.Session().client("s3", config=settings)
        # Its threads would hold ten parts in memory, and keep a stopped worker from leaving.
        self._one_part_at_a_time = TransferConfig(use_threads=False, preferred_transfer_client="classic")

    def write(self, content_id: str, source: BinaryIO) -> None:
        with self._failing():
            key = self._prefix + content_id
            self._client.upload_fileobj(source, self._name, key, Config=self._one_part_at_a_time)

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        span = f"bytes={position}-{position + PIECE_BYTES - 1}"
        with self._failing(), self._unless_missing():
            answer = self._client.get_object(Bucket=self._name, Key=self._prefix + content_id, Range=span)
            return position, answer["Body"].read()
        return position, b""

    def size(self, content_id: str) -> int:
        with self._failing(), self._unless_missing():
            return int(
                self._client.head_object(Bucket=self._name, Key=self._prefix + content_id)["ContentLength"]
            )
        return 0

    def remove(self, content_id: str) -> None:
        key = self._prefix + content_id
        with self._failing():
            with self._unless_missing():
                self._client.delete_object(Bucket=self._name, Key=key)
            try:
                self._abort_uploads(key)
            except self._client.exceptions.ClientError as error:
                warn_once(
                    f"the parts of killed uploads may stay in s3://{self._name}, where tune cannot list and "
                    f"abort multipart uploads ({error.response['Error'].get('Code')})."
                )

    def _abort_uploads(self, key: str) -> None:
        """A killed upload leaves parts, which no listing of objects shows."""
        for upload in self._client.list_multipart_uploads(Bucket=self._name, Prefix=key).get("Uploads", ()):
            with self._unless_missing():
                self._client.abort_multipart_upload(Bucket=self._name, Key=key, UploadId=upload["UploadId"])

    @contextlib.contextmanager
    def _unless_missing(self) -> Iterator[None]:
        try:
            yield
        except self._client.exceptions.ClientError as error:
            if error.response["Error"].get("Code") not in ("NoSuchKey", "NoSuchUpload", "404"):
                raise


_bucket = functools.cache(_Bucket)  # a client takes a tenth of a second to make
