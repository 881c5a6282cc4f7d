"""Do the test episodes differ from each other, and the holdout's from them?"""

from contextlib import closing
from functools import partial

from tune.core.config import Scenario
from tune.core.findings import Finding, Misleading
from tune.study.seeds import evaluation_episodes, holdout_episodes
from tune.trainers.sb3.config import Env, SB3Config, evaluation_env_of, holdout_env_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.replay import Trace, replay
from tune.trainers.sb3.probes.seeding import Run

COMPARED_EPISODES = 4
MAX_SCENARIOS = 32
TELLING_STEPS = 200  # an episode that is the same for this long, and has not ended, counts as the same


def _traces(config: SB3Config, env: Env, section: str, plays: list[tuple[Scenario, int]]) -> list[Trace]:
    """Of each episode with its action seed. Call it in a fork."""
    with closing(make_lone_env(env, section)) as made:
        return [
            replay(made, episode, actions, global_seed=episode.seed or 0, metrics=config.evaluation.metrics)
            for episode, actions in plays
        ]


def _surely_same(one: Trace, other: Trace) -> bool:
    long_enough = one.ended or min(len(one.totals), len(other.totals)) >= TELLING_STEPS
    return long_enough and one.matches(other)


def episodes_are_identical(config: SB3Config, episodes: list[Scenario]) -> bool:
    """Call it in a fork. Each is compared with the first, under other actions each time."""
    by_options = {repr(episode.options): episode for episode in episodes}
    if len(by_options) > MAX_SCENARIOS:
        return False
    with closing(make_lone_env(evaluation_env_of(config), "test_env")) as made:

        def play(episode: Scenario, actions: int) -> Trace:
            return replay(made, episode, actions, episode.seed or 0, metrics=config.evaluation.metrics)

        steps = 0
        for actions, other in enumerate([*by_options.values(), *episodes[1:]][:MAX_SCENARIOS]):
            first = play(episodes[0], actions)
            if not _surely_same(first, play(other, actions)):
                return False
            steps += len(first.totals)
            if actions >= len(by_options) and steps >= TELLING_STEPS:
                break
    return True


def identical_episodes_finding(config: SB3Config, run: Run) -> Finding | None:
    episodes = evaluation_episodes(config.evaluation)
    if len(episodes) < 2 or not config.evaluation.deterministic:
        return None
    if not run(lambda: episodes_are_identical(config, episodes)):
        return None
    differing = "seeds and options" if any(episode.options for episode in episodes) else "seeds"
    return Finding(
        "identical-episodes",
        f"The {len(episodes):,} test episodes are one and the same: under the same actions, other {differing} "
        "changed nothing. Each evaluation repeats that episode, and its spread of 0 says nothing. Write "
        "`evaluation: {episodes: 1}` to save the time, or let the seed or `evaluation.scenarios` choose the start.",
    )


def play_alike(first: SB3Config, second_env: Env, episodes: list[Scenario], run: Run) -> bool:
    """Whether `second_env` plays `episodes` as the config's test env plays its own, given their seeds."""
    own, env = evaluation_episodes(first.evaluation), evaluation_env_of(first)
    if env.max_episode_steps != second_env.max_episode_steps:
        return False
    options = [episode.options for episode in own]
    plays, twins = [], []
    for index, episode in enumerate(episodes[:COMPARED_EPISODES]):
        twin = own[options.index(episode.options) if episode.options in options else index % len(own)]
        plays.append((episode.model_copy(update={"seed": twin.seed}), index))
        twins.append((twin, index))
    ours = run(lambda: _traces(first, env, "test_env", twins))
    theirs = ours and run(lambda: _traces(first, second_env, "holdout_env", plays))
    return bool(theirs) and all(map(_surely_same, ours, theirs))


def has_own_holdout(config: SB3Config) -> bool:
    """It is so if the study names other data for the holdout, and does not only give it new seeds."""
    options = [episode.options for episode in evaluation_episodes(config.evaluation)]
    return holdout_env_of(config) != evaluation_env_of(config) or any(
        episode.options not in options for episode in holdout_episodes(config.evaluation, config.seed)
    )


def holdout_finding(config: SB3Config, run: Run) -> Finding | None:
    settings, env = config.evaluation, holdout_env_of(config)
    own, episodes = evaluation_episodes(settings), holdout_episodes(settings, config.seed)
    lead = "The holdout score is then the test score that chose the winner, and too good."
    if has_own_holdout(config):
        if not play_alike(config, env, episodes, run):
            return None
        written = "holdout_env" if config.holdout_env else "evaluation.holdout_scenarios"
        seen = f"{written} changes nothing: with the same seeds and actions, it played the test episodes."
        if any(episode.options for episode in own) and not settings.holdout_scenarios:
            seen += " It is reset with the options of evaluation.scenarios, which may override it."
            cure = "Give the holdout its own, as in `evaluation: {holdout_scenarios: [{options: {period: last}}]}`."
        else:
            cure = "Check that the env uses what it is given there."
        return Misleading("same-holdout", f"{seen} {lead} {cure}")
    options = [episode.options for episode in own]
    pairs = [(episode, own[options.index(episode.options)]) for episode in episodes[:COMPARED_EPISODES]]
    # Each side has an instance of its own, as in a run, since an episode may depend on those before it.
    ours, theirs = (
        run(partial(_traces, config, env, "holdout_env", [(each, index) for index, each in enumerate(side)]))
        for side in zip(*pairs, strict=True)
    )
    if not (ours and theirs and all(map(_surely_same, ours, theirs))):
        return None
    return Finding(
        "same-holdout",
        "The holdout episodes are the test episodes: new seeds changed nothing. The holdout score then shows "
        "that training repeats, and nothing about data that the search has not seen. If there is such data, name it, "
        "as in `holdout_env: {kwargs: {split: holdout}}` or `evaluation: {holdout_scenarios: [{options: {day: 9}}]}`.",
    )
