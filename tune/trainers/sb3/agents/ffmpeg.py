"""Stream frames into an MP4 or a GIF, through imageio-ffmpeg's writer."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, Self

import numpy as np

from tune.core.errors import TuneError

GIF_FPS = 25  # A GIF's delays are whole hundredths of a second, and viewers slow the shortest ones down.


class Encoder:
    """A context manager. The file appears, whole, only if the block ends without an error."""

    def __init__(self, path: Path, max_side: int | None = None) -> None:
        self.frames = 0
        self.fps = 0.0
        self._path = path.absolute()  # Envs run in the study's folder.
        self._partial = self._path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
        self._max_side = max_side
        self._writer: Generator[None, Any, None] | None = None
        self._shape: tuple[int, ...] = ()

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise TuneError(f"Cannot write {self._path}: {error.strerror}.") from error
        return self

    def add(self, frame: np.ndarray, fps: float) -> None:
        """`frame` is (height, width, 3) bytes. The first one fixes the size and the rate."""
        if self._writer is None:
            self._shape, self.fps = frame.shape, fps
            self._writer = self._new_writer()
            next(self._writer)
        if frame.shape != self._shape:
            raise TuneError(f"The env's frames changed shape, from {self._shape} to {frame.shape}.")
        try:
            self._writer.send(frame.tobytes())
        except OSError as error:
            raise self._failure() from error
        self.frames += 1

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            if self._writer:
                self._writer.close()
            if self._writer and not kind:
                self._require_readable()
                self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)

    def _require_readable(self) -> None:
        """The writer ignores ffmpeg's exit status."""
        from imageio_ffmpeg import count_frames_and_secs

        try:
            count_frames_and_secs(self._partial)
        except RuntimeError as error:
            raise self._failure() from error

    def _failure(self) -> TuneError:
        return TuneError(f"ffmpeg could not write {self._path}. Its own message is on standard error.")

    def _new_writer(self) -> Generator[None, Any, None]:
        from imageio_ffmpeg import write_frames

        height, width, _ = self._shape
        scale = min(1.0, (self._max_side or max(height, width)) / max(height, width))
        filters = f"scale={max(round(width * scale), 1)}:{max(round(height * scale), 1)}"
        if self._path.suffix.lower() == ".gif":
            # One palette for the whole film would hold every frame in memory first, so each has its own.
            filters = f"fps={min(self.fps, GIF_FPS)}:eof_action=pass,{filters},split[a][b];"
            filters += "[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
            codec, pixels, options = "gif", "pal8", []
        else:
            # Browsers play H.264 only as yuv420p, which needs even sides, and want the index first.
            filters += ",pad=ceil(iw/2)*2:ceil(ih/2)*2"
            codec, pixels, options = "libx264", "yuv420p", ["-preset", "veryfast", "-movflags", "+faststart"]
        return write_frames(
            self._partial,
            (width, height),
            pix_fmt_out=pixels,
            fps=float(self.fps),
            quality=None,
            codec=codec,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=["-vf", filters, *options, "-threads", "1", "-filter_threads", "1"],
        )
