"""Stream frames through ffmpeg into an MP4 or a GIF."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Self

import numpy as np

from tune.core.errors import TuneError

GIF_FPS = 25  # a GIF's delays are whole hundredths of a second, and viewers slow the shortest ones down


class Encoder:
    """A context manager. The file appears, whole, only if the block ends without an error."""

    def __init__(self, path: Path, max_side: int | None = None) -> None:
        self.frames = 0
        self.fps = 0.0
        self._path = path.absolute()  # envs run in the study's folder
        self._partial = self._path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
        self._max_side = max_side
        self._ffmpeg: subprocess.Popen[bytes] | None = None
        self._shape: tuple[int, ...] = ()

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise TuneError(f"Cannot write {self._path}: {error.strerror}.") from error
        self._log = tempfile.TemporaryFile()
        return self

    def add(self, frame: np.ndarray, fps: float) -> None:
        """`frame` is (height, width, 3) bytes. The first one fixes the size and the rate."""
        if self._ffmpeg is None:
            self._shape, self.fps = frame.shape, fps
            self._ffmpeg = subprocess.Popen(self._command(fps), stdin=subprocess.PIPE, stderr=self._log)
        if frame.shape != self._shape:
            raise TuneError(f"The env's frames changed shape, from {self._shape} to {frame.shape}.")
        assert self._ffmpeg.stdin
        try:
            self._ffmpeg.stdin.write(frame.tobytes())
        except BrokenPipeError as error:
            raise self._failure() from error
        self.frames += 1

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            if self._ffmpeg is None:
                return
            if kind:
                self._ffmpeg.kill()
            self._ffmpeg.communicate()
            if not kind and self._ffmpeg.returncode:
                raise self._failure()
            if not kind:
                self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)
            self._log.close()

    def _failure(self) -> TuneError:
        self._log.seek(0)
        complaint = self._log.read().decode(errors="replace").strip()[-500:]
        return TuneError(f"ffmpeg could not write {self._path}. {complaint}")

    def _command(self, fps: float) -> list[str]:
        from imageio_ffmpeg import get_ffmpeg_exe

        height, width, _ = self._shape
        scale = min(1.0, (self._max_side or max(height, width)) / max(height, width))
        filters = [f"scale={max(round(width * scale), 1)}:{max(round(height * scale), 1)}"]
        if self._path.suffix.lower() == ".gif":
            # A palette for each frame: one for the whole film would hold every frame in memory first.
            filters = [f"fps={min(fps, GIF_FPS)}:eof_action=pass", *filters]
            filters += ["split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"]
            codec = []
        else:
            # Browsers play H.264 only as yuv420p, which needs even sides, and want the index first.
            filters += ["pad=ceil(iw/2)*2:ceil(ih/2)*2"]
            codec = [
                "-c:v",
                "libx264",
                "-preset",
                "veryfast",
                "-pix_fmt",
                "yuv420p",
                "-movflags",
                "+faststart",
            ]
        return [
            *(get_ffmpeg_exe(), "-y", "-loglevel", "error", "-filter_threads", "1"),
            *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"),
            *("-vf", ",".join(filters), *codec, "-threads", "1", f"file:{self._partial}"),
        ]
