"""Save and load a replay buffer so that its unused part takes neither disk nor memory.

The system gives an array of zeros no memory until it is written to, and unpickling writes to all of it.
So the pickle holds only each large array's shape, and is followed by the pieces that are not zero.
"""

import pickle
from typing import IO, Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

PIECE_BYTES = 2**20


def _piece(array: np.ndarray, start: int) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)[start : start + PIECE_BYTES]


def save_replay_buffer(model: Any, file: IO[bytes]) -> None:
    arrays: dict[int, tuple[np.ndarray, list[int]]] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, array: Any) -> Any:
            is_plain = type(array) is np.ndarray and array.flags.c_contiguous and not array.dtype.hasobject
            if not is_plain or array.nbytes < PIECE_BYTES:
                return None
            used = [start for start in range(0, array.nbytes, PIECE_BYTES) if _piece(array, start).any()]
            arrays[id(array)] = array, used
            return id(array), array.shape, array.dtype, used

    Pickler(file, pickle.HIGHEST_PROTOCOL).dump(model.replay_buffer)
    for array, used in arrays.values():
        for start in used:
            file.write(_piece(array, start).data)


def load_replay_buffer(model: Any, file: IO[bytes]) -> None:
    """A plain pickle, as SB3 saves it, loads too."""
    arrays: dict[int, tuple[np.ndarray, list[int]]] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved: Any) -> np.ndarray:
            key, shape, dtype, used = saved
            return arrays.setdefault(key, (np.zeros(shape, dtype), used))[0]

    model.replay_buffer = None  # HER's empty buffer holds a dict for every step.
    model.replay_buffer = buffer = Unpickler(file).load()
    for array, used in arrays.values():
        for start in used:
            piece = _piece(array, start)
            piece[:] = np.frombuffer(file.read(len(piece)), np.uint8)
    buffer.device = model.device
    if isinstance(buffer, HerReplayBuffer):
        buffer.set_env(model.env)
        buffer.truncate_last_trajectory()
