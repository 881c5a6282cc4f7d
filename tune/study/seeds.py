"""Seeds for training runs and test episodes, kept apart from each other."""

import hashlib
import itertools
from collections.abc import Sequence

from tune.core.config import EvaluationSettings, Scenario

# Train env i resets with the training seed + i, and there are at most this many envs.
_TRAIN_ENV_SPAN = 4096
SEED_LIMIT = 2**31  # simulators written in C take a signed 32-bit integer


def derived_seed(*parts: object) -> int:
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return int.from_bytes(digest[:4]) % (SEED_LIMIT - _TRAIN_ENV_SPAN)


def training_seed(
    study_seed: int, phase: str, slot: int, evaluations: Sequence[EvaluationSettings], repeat: int = 0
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


def evaluation_episodes(evaluation: EvaluationSettings) -> list[Scenario]:
    scenarios = evaluation.scenarios or [Scenario()] * evaluation.episodes
    return [
        scenario.model_copy(update={"seed": evaluation.seed + index}) if scenario.seed is None else scenario
        for index, scenario in enumerate(scenarios)
    ]


def holdout_episodes(evaluation: EvaluationSettings, run_seed: int) -> list[Scenario]:
    """The holdout scenarios, or else the test episodes' options, on seeds that this run has not used."""
    tests = evaluation_episodes(evaluation)
    episodes = evaluation.holdout_scenarios or [Scenario(options=episode.options) for episode in tests]
    taken = {(episode.seed or 0) % SEED_LIMIT for episode in [*tests, *episodes]}
    following = (seed % SEED_LIMIT for seed in itertools.count(derived_seed("holdout", run_seed)))
    free = (
        seed for seed in following if seed not in taken and (seed - run_seed) % SEED_LIMIT >= _TRAIN_ENV_SPAN
    )
    return [
        episode.model_copy(update={"seed": next(free)}) if episode.seed is None else episode
        for episode in episodes
    ]
