"""Where the bytes lie: in the database, or in the folder or the bucket that TUNE_ARTIFACTS names."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from optuna.artifacts import Boto3ArtifactStore, FileSystemArtifactStore
from optuna.artifacts.exceptions import ArtifactNotFound

from tune.core.errors import InputError, TuneError, missing_extra
from tune.study.bundling import MAX_BYTES

Location = str | None  # None is the database
MAX_BYTES_IN_DATABASE = 256 * 2**20
PIECE_BYTES = 8 * 2**20
_S3 = re.compile(r"s3://(?P<bucket>[\w.-]+)(/(?P<prefix>[^@?]*))?")


class StoreFailed(TuneError):
    pass


class Store(Protocol):
    def write(self, content_id: str, source: BinaryIO) -> None: ...

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        """Where the piece that holds this position starts, and its bytes. None are left of one that is gone."""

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


@contextlib.contextmanager
def _failing_as(location: object, *errors: type[Exception]) -> Iterator[None]:
    failures: tuple[type[Exception], ...] = (OSError, *errors)
    try:
        yield
    except failures as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreFailed(f"Cannot use the artifact store {location}: {cause}") from error


class _Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._store = FileSystemArtifactStore(path)

    def write(self, content_id: str, source: BinaryIO) -> None:
        with _failing_as(self._path):
            self._store.write(content_id, source)
            with self._store.open_reader(content_id) as written:
                os.fsync(written.fileno())  # before the database says that it is there

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        with (
            _failing_as(self._path),
            contextlib.suppress(ArtifactNotFound),
            self._store.open_reader(content_id) as file,
        ):
            file.seek(position)
            return position, file.read(PIECE_BYTES)
        return position, b""

    def remove(self, content_id: str) -> None:
        with _failing_as(self._path):
            try:
                self._store.remove(content_id)
            except ArtifactNotFound:
                self._path.stat()  # on a machine without the folder, it is not gone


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
        self._failing = functools.partial(_failing_as, location, BotoCoreError, ClientError, ValueError)
        with self._failing():
            settings = Config(connect_timeout=10, retries={"mode": "standard"})
            self._client = boto3.Session().client("s3", config=settings)
        # Its threads would hold ten parts in memory, and keep a stopped worker from leaving.
        one_part_at_a_time = TransferConfig(use_threads=False, preferred_transfer_client="classic")
        self._client.upload_fileobj = functools.partial(
            self._client.upload_fileobj, Config=one_part_at_a_time
        )
        self._store = Boto3ArtifactStore(self._name, self._client, avoid_buf_copy=True)

    def write(self, content_id: str, source: BinaryIO) -> None:
        with self._failing():
            self._store.write(self._prefix + content_id, source)

    def piece(self, content_id: str, position: int) -> tuple[int, bytes]:
        """Optuna's reader cannot seek."""
        span = f"bytes={position}-{position + PIECE_BYTES - 1}"
        with self._failing(), contextlib.suppress(self._client.exceptions.NoSuchKey):
            answer = self._client.get_object(Bucket=self._name, Key=self._prefix + content_id, Range=span)
            return position, answer["Body"].read()
        return position, b""

    def remove(self, content_id: str) -> None:
        where = {"Bucket": self._name, "Key": self._prefix + content_id}
        with self._failing():
            self._store.remove(where["Key"])
            # A killed upload leaves parts, which no listing of objects shows.
            begun = self._client.list_multipart_uploads(Bucket=self._name, Prefix=where["Key"])
            for upload in begun.get("Uploads", ()):
                with contextlib.suppress(self._client.exceptions.NoSuchUpload):
                    self._client.abort_multipart_upload(**where, UploadId=upload["UploadId"])


_bucket = functools.cache(_Bucket)  # a client takes a tenth of a second to make
