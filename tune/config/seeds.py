"""Seeds for training runs and test episodes, kept apart from each other."""

import hashlib
import itertools
from collections.abc import Sequence

from tune.config.schema import Evaluation, Scenario

# Train env i resets with the training seed + i, and there are at most this many envs.
_TRAIN_ENV_SPAN = 4096
_HOLDOUT_START = 2**31  # above every training seed and every seed that a study file can give


def derived_seed(*parts: object) -> int:
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return int.from_bytes(digest[:4]) % (_HOLDOUT_START - _TRAIN_ENV_SPAN)


def training_seed(
    study_seed: int, phase: str, slot: int, evaluations: Sequence[Evaluation], repeat: int = 0
) -> int:
    """One for all of a round's tasks, each of which has its own test episodes."""
    test_seeds = [
        episode.seed or 0 for evaluation in evaluations for episode in evaluation_episodes(evaluation)
    ]
    place = (slot, repeat) if repeat else slot
    candidates = (derived_seed(study_seed, phase, place, draw) for draw in itertools.count())
    return next(
        seed for seed in candidates if not any(0 <= taken - seed < _TRAIN_ENV_SPAN for taken in test_seeds)
    )


def evaluation_episodes(evaluation: Evaluation) -> list[Scenario]:
    scenarios = evaluation.scenarios or [Scenario()] * evaluation.episodes
    return [
        scenario.model_copy(update={"seed": evaluation.seed + index}) if scenario.seed is None else scenario
        for index, scenario in enumerate(scenarios)
    ]


def holdout_episodes(evaluation: Evaluation, run_seed: int) -> list[Scenario]:
    """As many episodes, with the same reset options, on seeds that nothing else has used."""
    first = _HOLDOUT_START + 2**20 + derived_seed("holdout", run_seed) // 2
    return [
        episode.model_copy(update={"seed": first + index})
        for index, episode in enumerate(evaluation_episodes(evaluation))
    ]
