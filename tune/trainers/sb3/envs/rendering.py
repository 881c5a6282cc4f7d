"""Let MuJoCo draw on a machine without a screen."""

import ctypes.util
import functools
import os
import sys

MUJOCO_ADVICE = (
    "MuJoCo found no way to draw. Without a screen it needs EGL or OSMesa, on Debian and Ubuntu from "
    "`apt install libegl1 libgl1-mesa-dri` or `apt install libosmesa6`. MUJOCO_GL=egl or osmesa chooses one."
)


@functools.cache
def choose_mujoco_backend() -> None:
    """Its default opens a window."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))):
        for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
            if ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
                return
