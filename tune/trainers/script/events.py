"""Follow the scalars in TensorBoard's event files as they grow.

The few fields that hold a scalar are decoded here, so a worker needs neither TensorBoard nor time to import it.
The numbers are those of the fields in its event.proto, summary.proto and tensor.proto.
"""

import contextlib
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tune.trainers.script.readings import Group, Reading
from tune.trainers.script.workspace import Workspace

_HEADER, _FOOTER = 12, 4  # A record is its length and a checksum, the event, and another checksum.
_TENSOR_FORMATS = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # by dtype
SCAN_SHARE = 0.01  # At most this much of the time goes into looking for new files.


class EventReader:
    def __init__(self, workspace: Workspace, names: Sequence[str]) -> None:
        self.seen: dict[str, None] = {}
        self._workspace = workspace
        self._names = names
        self._offsets: dict[Path, int] = {}
        self._scan_at = 0.0

    def read(self, is_last: bool) -> list[Group]:
        if is_last or time.monotonic() >= self._scan_at:
            began = time.thread_time()
            for path in self._workspace.written():
                if "tfevents" in path.name:
                    self._offsets.setdefault(path, 0)
            self._scan_at = time.monotonic() + (time.thread_time() - began) / SCAN_SHARE
        found = []
        for path in self._offsets:
            for wall_time, step, tag, value in self._scalars(path):
                self.seen[tag] = None
                for name in (name for name in self._names if name in (tag, f"{path.parent.name}/{tag}")):
                    found.append((wall_time, Reading(name, value, step, "events", str(path.parent))))
        return [[reading] for _, reading in sorted(found, key=lambda each: each[0])]

    @property
    def files(self) -> list[Path]:
        return list(self._offsets)

    def _scalars(self, path: Path) -> Iterator[tuple[float, int, str, float]]:
        with contextlib.suppress(OSError), path.open("rb") as file:
            end = file.seek(0, 2)
            while file.seek(self._offsets[path]) + _HEADER <= end:
                length = int.from_bytes(file.read(_HEADER)[:8], "little")
                if file.tell() + length + _FOOTER > end:  # It is still being written.
                    return
                self._offsets[path] = file.tell() + length + _FOOTER
                with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, struct.error):
                    yield from _scalars_in(file.read(length))


def _scalars_in(data: bytes) -> Iterator[tuple[float, int, str, float]]:
    event = dict(_fields(data))
    (wall_time,), step = struct.unpack("<d", event.get(1, bytes(8))), event.get(2, 0)
    for _, entry in _fields(event.get(5, b"")):
        value = dict(_fields(entry))
        number = struct.unpack("<f", value[2])[0] if 2 in value else _only_number(value.get(8, b""))
        if number is not None:
            yield wall_time, step if step < 2**63 else 0, value[1].decode(errors="replace"), float(number)


def _only_number(data: bytes) -> float | None:
    tensor = dict(_fields(data))
    layout = _TENSOR_FORMATS.get(tensor.get(1, 0))
    content = tensor.get(4) or tensor.get(5) or tensor.get(6) or b""
    return struct.unpack(layout, content)[0] if layout and len(content) == struct.calcsize(layout) else None


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field of a protocol buffer: its number, and an integer or bytes."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            number, at = _varint(data, at)
            yield key >> 3, number
        else:
            length, at = _varint(data, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            yield key >> 3, data[at : at + length]
            at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, at + index + 1
    raise ValueError("a number does not end")
