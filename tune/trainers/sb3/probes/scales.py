"""Does a searched value of the env change the score of the same actions?"""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any
from unittest import mock

import numpy as np

from tune.core.errors import KeyPath
from tune.core.findings import Finding, Misleading
from tune.core.objective import Metric
from tune.study.merging import merge
from tune.study.places import holds
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import Env, SB3Config, evaluation_env_of
from tune.trainers.sb3.envs.vec_envs import layout_of, make_lone_env
from tune.trainers.sb3.probes.replay import Trace, replay
from tune.trainers.sb3.probes.seeding import Run

CHANCE_EPISODES = 16
CHANCE_ERRORS = 4  # A mean gap of fewer standard errors is put down to chance.


@dataclass(frozen=True)
class _Played:
    config: SB3Config
    action_space: str
    observation_space: str
    traces: list[Trace]

    @property
    def spaces(self) -> tuple[str, str]:
        return self.observation_space, self.action_space


def with_default_in_tests(config: SB3Config, path: KeyPath) -> SB3Config | None:
    """It is None if the config has no such argument, or gives the test a value of its own."""
    if holds(config.test_env, path) or not holds(config.env.model_dump(), path):
        return None
    nothing: Any = None
    deleting = reduce(lambda inner, key: {key: inner}, reversed(path), nothing)
    return config.model_copy(update={"test_env": merge(config.test_env, deleting, keep_nulls=True)})


def is_for_training_only(config: SB3Config, plain: SB3Config, run: Run) -> bool:
    """Whether tests are to be `plain`, which leaves one searched argument at its default.

    They are unless the argument changes what the agent sees and not its score, as the length of a window does.
    One that seems to change nothing may still be a bonus that only a good agent earns.
    """
    drawn, default = run(partial(_play, config)), run(partial(_play, plain))
    if not (drawn and default and drawn.spaces == default.spaces):
        return False
    if all(map(Trace.looks_like, drawn.traces, default.traces)):
        return True
    again = run(partial(_play, config)) if _difference(drawn, default) else None
    return again is not None and not _difference(drawn, again)


def scale_finding(name: str, variants: list[SB3Config], run: Run) -> Finding | None:
    """`variants` are settled, and differ only in the searched value `name`."""
    key = name.removeprefix("test_").removeprefix("env.")
    by_metric = "or score by an `evaluation.metric` that it does not change"
    cure = f"Fix it for the test, as in `test_env: {_nested(key)}`, {by_metric}"
    seen: str | None = "it changes the length of the test episodes"
    if len({evaluation_env_of(config).max_episode_steps for config in variants}) == 1:
        if not (pair := _differing_pair(variants, run)):
            return None
        one, other = pair
        seen = _difference(one, other)
        if key in ("id", "env"):
            cure = "Search each env in a study of its own, or list them under `tasks` with a `range` each"
        elif one.observation_space != other.observation_space:
            cure = f"Give it one value, {by_metric}"
            if _differ_by_chance(one.config, other.config, run):
                return Finding(
                    "score-scale",
                    f"Searching {name} changes which episodes a trial is tested on, though random actions score "
                    "alike on them. That adds noise to the ranking. Let episodes begin at the same point for every "
                    "value, such as after the longest window.",
                )
    return Misleading(
        "score-scale",
        f"Searching {name} scores trials on different scales: {seen}. The value that pays most then wins, "
        f"whatever the agent has learnt. {cure}.",
    )


def _nested(key: str) -> str:
    first, dot, rest = key.partition(".")
    return f"{{{first}: {_nested(rest) if dot else 'VALUE'}}}"


def _differing_pair(variants: list[SB3Config], run: Run) -> tuple[_Played, _Played] | None:
    scored = [_scored_env(config) for config in variants]
    if all(env == scored[0] for env in scored):
        return None
    played = filter(None, (run(partial(_play, config)) for config in variants))
    first = next(played, None)
    if not (first and (other := next((each for each in played if _difference(first, each)), None))):
        return None
    again = run(partial(_play, first.config))
    # A score that differs with one value too is another finding's.
    return None if again and _difference(first, again) else (first, other)


def _differ_by_chance(one: SB3Config, other: SB3Config, run: Run) -> bool:
    """A longer window moves an episode's first day, and pays no more for that. A smaller maze does."""
    first, second = (run(partial(_play, config, CHANCE_EPISODES)) for config in (one, other))
    gaps = [ours - theirs for ours, theirs in _score_pairs(first, second)] if first and second else []
    return len(gaps) > 1 and abs(np.mean(gaps)) < CHANCE_ERRORS * np.std(gaps) / math.sqrt(len(gaps))


def _scored_env(config: SB3Config) -> Env:
    """It lacks the study's wrappers, unless they may give the score: they may change what an action does."""
    env, metric = evaluation_env_of(config), config.evaluation.metric
    is_plain = env.reward_from == "env" and not (metric.info or metric.method)
    kept = {"id", "kwargs", "preset", "max_episode_steps", "instance_arg"}
    return Env(**env.model_dump(include=kept if is_plain else {*kept, "wrappers", "reward_from", "stateful"}))


def _play(config: SB3Config, count: int = 2) -> _Played:
    """Call it in a fork. A generator that the env leaves unseeded is seeded, so that two plays can be compared."""
    episodes = (evaluation_episodes(config.evaluation) * count)[:count]
    metrics: dict[KeyPath, Metric] = {(): config.evaluation.metric}
    default_rng = np.random.default_rng
    with (
        mock.patch.object(
            np.random, "default_rng", lambda seed=None: default_rng(0 if seed is None else seed)
        ),
        closing(make_lone_env(_scored_env(config), "test_env")) as made,
    ):
        traces = [replay(made, episode, index, metrics=metrics) for index, episode in enumerate(episodes)]
        return _Played(config, str(made.action_space), layout_of(made.observation_space), traces)


def _difference(one: _Played, other: _Played) -> str | None:
    if one.action_space != other.action_space:  # so the same actions cannot be played
        ids = [evaluation_env_of(played.config).id for played in (one, other)]
        return None if ids[0] == ids[1] else f"{ids[0]} and {ids[1]} are different problems"
    metric = one.config.evaluation.metric.name
    for ours, theirs in _score_pairs(one, other):
        if not math.isclose(ours, theirs, rel_tol=1e-6):
            return (
                f"with two values, the same seed and actions gave a {metric} of {ours:.6g} and {theirs:.6g}"
            )
    return None


def _score_pairs(one: _Played, other: _Played) -> list[tuple[float, float]]:
    """An episode that has not ended in both is compared by its reward so far."""
    pairs = []
    for first, second in zip(one.traces, other.traces, strict=True):
        last = min(len(first.totals), len(second.totals)) - 1
        if first.ended and second.ended:
            pairs.append((first.metrics[0], second.metrics[0]))
        elif one.config.evaluation.metric.name == "reward":
            pairs.append((first.totals[last], second.totals[last]))
    return [(ours, theirs) for ours, theirs in pairs if math.isfinite(ours - theirs)]
