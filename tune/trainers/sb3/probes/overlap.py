"""Does a holdout lie on data that some task's test episodes have used to choose the config?"""

from collections import Counter
from contextlib import closing
from functools import partial

from tune.core.config import Scenario
from tune.core.findings import Finding, Misleading
from tune.study.seeds import evaluation_episodes, holdout_episodes
from tune.trainers.sb3.config import Env, SB3Config, evaluation_env_of, holdout_env_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.probes.comparisons import has_own_holdout, play_alike
from tune.trainers.sb3.probes.replay import replay
from tune.trainers.sb3.probes.seeding import Run

EPISODES = 8
STRETCH = 16  # This many different observations and rewards in a row are no coincidence.
Stretches = dict[int, set[int]]  # For each stretch's hash, it holds the steps at which the stretch began.


def overlap_finding(configs: dict[str | None, SB3Config], run: Run) -> Finding | None:
    """`configs` has one for each task."""
    held_out = {task: config for task, config in configs.items() if has_own_holdout(config)}
    tests = {
        task: run(
            partial(_stretches, evaluation_env_of(each), "test_env", evaluation_episodes(each.evaluation))
        )
        for task, each in (configs.items() if held_out else ())
    }
    for task, config in held_out.items():
        env, episodes = holdout_env_of(config), holdout_episodes(config.evaluation, config.seed)
        holdout = run(partial(_stretches, env, "holdout_env", episodes)) or {}
        for other, test in tests.items():
            shared = holdout.keys() & (test or {}).keys()
            # A simulation that starts alike runs alike. Only data comes up again at another step of an episode.
            shifted = any(len(holdout[key] | test[key]) > 1 for key in shared)
            is_twin = shared and other != task and play_alike(configs[other], env, episodes, run)
            if shifted or is_twin:
                whose = f"The holdout of {task} plays data that {other} is tested on" if task else ""
                return Misleading(
                    "same-holdout",
                    f"{whose or 'The holdout plays data that the test episodes play too'}. Tests choose the "
                    "config, so the holdout's score would be too good. Hold out only data that no test uses, "
                    "such as the days after the last test day.",
                )
    return None


def _stretches(env: Env, section: str, episodes: list[Scenario]) -> Stretches:
    """They are played with one action throughout, so that the same data looks the same. Call it in a fork."""
    found: Stretches = {}
    with closing(make_lone_env(env, section)) as made:
        for episode in episodes[:EPISODES]:
            trace = replay(made, episode, global_seed=episode.seed or 0, constant=True)
            rewards = (round(now - before, 6) for before, now in zip([0.0, *trace.totals], trace.totals))  # noqa: B905
            steps = [
                hash((seen.tobytes(), paid))
                for seen, paid in zip(trace.observations[1:], rewards, strict=True)
            ]
            counts = Counter(steps)
            for start in range(len(steps) - STRETCH + 1):
                if all(counts[step] == 1 for step in steps[start : start + STRETCH]):
                    found.setdefault(hash(tuple(steps[start : start + STRETCH])), set()).add(start)
    return found
