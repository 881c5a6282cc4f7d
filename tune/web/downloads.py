"""Answers that carry a file. None holds more than a piece of it in memory."""

import tempfile
from http import HTTPStatus
from pathlib import Path
from typing import IO

import bottle

from tune.storage.artifacts.contents import Reader
from tune.storage.folders.run_folder import new_archive


def whole(path: Path) -> bottle.HTTPResponse:
    """The file may be removed once this returns."""
    return _attachment(
        path.open("rb"), "text/x-python" if path.suffix == ".py" else "application/yaml", path.name
    )


def zipped(folder: Path, name: str | None) -> bottle.HTTPResponse:
    """Likewise. Without a name, the link gives one."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  # the server closes it
    with new_archive(file, {}) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    file.seek(0)
    return _attachment(file, "application/zip", name)


def _attachment(file: IO[bytes], content_type: str, name: str | None) -> bottle.HTTPResponse:
    disposition = f'attachment; filename="{name}"' if name else "attachment"
    return bottle.HTTPResponse(
        file, headers={"Content-Type": content_type, "Content-Disposition": disposition}
    )


def seekable(reader: Reader, content_type: str) -> bottle.HTTPResponse:
    """The part that the request's Range asks for, without which a browser cannot seek in a video."""
    status, start, end = HTTPStatus.OK, 0, reader.size
    headers = {"Content-Type": content_type, "Accept-Ranges": "bytes"}
    if asked := bottle.request.get_header("Range"):
        part = next(bottle.parse_range_header(asked, reader.size), None)
        if part is None:
            refusal = {"Content-Range": f"bytes */{reader.size}"}
            return bottle.HTTPResponse(status=HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, headers=refusal)
        status, (start, end) = HTTPStatus.PARTIAL_CONTENT, part
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{reader.size}"
    headers["Content-Length"] = str(end - start)
    return bottle.HTTPResponse(reader.pieces(start, end - start), status.value, headers)
