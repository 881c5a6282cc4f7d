"""Does a searched value of the env change the score of the same actions?"""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from tune.core.findings import Finding
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import SB3Config, evaluation_env_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.replay import Trace, replay
from tune.trainers.sb3.probes.seeding import Run


@dataclass(frozen=True)
class _Played:
    config: SB3Config
    action_space: str
    traces: list[Trace]


def scale_finding(name: str, variants: list[SB3Config], run: Run) -> Finding | None:
    """`variants` differ only in the searched value `name`."""
    if not (seen := _what_differs(variants, run)):
        return None
    key = name.removeprefix("test_").removeprefix("env.")
    cure = (
        "Search each env in a study of its own, or list them under `tasks` with a `range` each"
        if key in ("id", "env")
        else f"Fix it for the test, as in `test_env: {_nested(key)}`, or score by an `evaluation.metric` that it "
        "does not change"
    )
    return Finding(
        "score-scale",
        f"Searching {name} scores trials on different scales: {seen}. The value that pays most then wins, "
        f"whatever the agent has learnt. {cure}.",
    )


def _nested(key: str) -> str:
    first, dot, rest = key.partition(".")
    return f"{{{first}: {_nested(rest) if dot else 'VALUE'}}}"


def _what_differs(variants: list[SB3Config], run: Run) -> str | None:
    envs = list(map(evaluation_env_of, variants))
    if len({env.max_episode_steps for env in envs}) > 1:
        return "it changes the length of the test episodes"
    if all((env.id, env.kwargs) == (envs[0].id, envs[0].kwargs) for env in envs):
        return None
    played = filter(None, (run(partial(_play, config)) for config in variants))
    if (first := next(played, None)) is None:
        return None
    seen = next(filter(None, (_difference(first, other) for other in played)), None)
    again = seen and run(partial(_play, first.config))
    # A score that differs with one value too is another finding's.
    return None if again and _difference(first, again) else seen


def _play(config: SB3Config) -> _Played:
    """Without the study's wrappers, unless they give the metric: they may change what an action does."""
    env, metric = evaluation_env_of(config), config.evaluation.metric
    env = env if metric.info or metric.method else env.model_copy(update={"wrappers": []})
    episodes = (evaluation_episodes(config.evaluation) * 2)[:2]
    with closing(make_lone_env(env, "test_env")) as made:
        traces = [
            replay(made, episode, index, metrics={(): metric}) for index, episode in enumerate(episodes)
        ]
        return _Played(config, str(made.action_space), traces)


def _difference(one: _Played, other: _Played) -> str | None:
    if one.action_space != other.action_space:  # so the same actions cannot be played
        ids = [evaluation_env_of(played.config).id for played in (one, other)]
        return None if ids[0] == ids[1] else f"{ids[0]} and {ids[1]} are different problems"
    metric = one.config.evaluation.metric.name
    for first, second in zip(one.traces, other.traces, strict=True):
        last = min(len(first.totals), len(second.totals)) - 1
        if first.ended and second.ended:
            ours, theirs = first.metrics[0], second.metrics[0]
        elif metric == "reward":
            ours, theirs = first.totals[last], second.totals[last]
        else:
            continue
        if not math.isclose(ours, theirs, rel_tol=1e-6):
            return (
                f"with two values, the same seed and actions gave a {metric} of {ours:.6g} and {theirs:.6g}"
            )
    return None
