"""Tell whether an env hides part of its state, such as a velocity, from its observations.

If it hides nothing, the present observation and action predict the next observation as well as any history can.
"""

from collections.abc import Sequence

import numpy as np

FEWEST_STEPS = 400
FEATURES = 128
RIDGE = 1e-3
UNEXPLAINED_SHARE = 0.2  # The present must leave this much of a value's change unexplained.
LEFT_BY_HISTORY = 0.25  # The step before must cut that to this share.


def has_hidden_state(
    observations: Sequence[np.ndarray], actions: Sequence[np.ndarray], ends: Sequence[bool]
) -> bool:
    """`ends` says of each step whether it was its episode's last."""
    steps = np.array([at for at in range(1, len(observations) - 1) if not (ends[at - 1] or ends[at])])
    if len(steps) < FEWEST_STEPS:
        return False
    seen, done = (
        np.nan_to_num(np.array(each, float), posinf=0, neginf=0) for each in (observations, actions)
    )
    change = _standardised(seen[steps + 1] - seen[steps])
    present = _standardised(np.hstack([seen[steps], done[steps]]))
    earlier = _standardised(np.hstack([seen[steps] - seen[steps - 1], done[steps - 1]]))
    # Random features let the fit follow curved dynamics, which would otherwise pass for hidden state.
    generator = np.random.default_rng(0)
    weights = generator.normal(size=(present.shape[1], FEATURES)) / np.sqrt(present.shape[1])
    now = np.hstack([present, np.cos(present @ weights + generator.uniform(0, 2 * np.pi, FEATURES))])
    without, with_history = _errors(now, change), _errors(np.hstack([now, earlier]), change)
    is_hidden = (without > UNEXPLAINED_SHARE) & (with_history < LEFT_BY_HISTORY * without)
    return bool(is_hidden.any())


def _standardised(rows: np.ndarray) -> np.ndarray:
    spread = rows.std(axis=0)
    return np.asarray((rows - rows.mean(axis=0)) / np.where(spread > 0, spread, 1))


def _errors(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's mean squared error on every fourth row, under a ridge regression on the others."""
    held_out = np.arange(len(inputs)) % 4 == 0
    known = inputs[~held_out]
    gram = known.T @ known + RIDGE * len(known) * np.eye(inputs.shape[1])
    slopes = np.linalg.solve(gram, known.T @ targets[~held_out])
    return np.asarray(((inputs[held_out] @ slopes - targets[held_out]) ** 2).mean(axis=0))
