"""Every probe of one config, within a time limit."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from tune.core.config import Scenario
from tune.core.findings import Finding, Misleading
from tune.core.forking import in_fork
from tune.study.seeds import evaluation_episodes, holdout_episodes
from tune.trainers.sb3.config import SB3Config, evaluation_env_of, holdout_env_of, with_env
from tune.trainers.sb3.env_traits import carries_state, handling_of
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.vector_views import VectorForTraining
from tune.trainers.sb3.jobs import ProbeOptions
from tune.trainers.sb3.probes.comparisons import holdout_finding, identical_episodes_finding
from tune.trainers.sb3.probes.observations import observation_finding
from tune.trainers.sb3.probes.overlap import overlap_finding
from tune.trainers.sb3.probes.rewards import reward_finding
from tune.trainers.sb3.probes.scales import scale_finding
from tune.trainers.sb3.probes.seeding import (
    Run,
    global_seed_finding,
    own_statistics_finding,
    seed_finding,
    train_seed_finding,
)
from tune.trainers.sb3.probes.sharing import SHARES_STATE, disturbance
from tune.trainers.sb3.probes.traits import settled


def within(seconds: float) -> Run:
    """Runs experiments in forks until the time is up. Later ones give None."""
    deadline = time.monotonic() + seconds

    def run(experiment: Callable[[], Any]) -> Any:
        left = deadline - time.monotonic()
        return in_fork(experiment, left) if left > 0 else None

    return run


def survey(config: SB3Config, options: ProbeOptions) -> Iterator[Finding]:
    deadline = time.monotonic() + options.seconds
    yield from filter(None, _findings(config, options, within(options.seconds)))
    if time.monotonic() > deadline:
        yield Finding(
            "slow-env",
            f"The env is too slow for all probes in {options.seconds:g} seconds, so some were left out and it may "
            "have faults that go unseen. To run them all, check a smaller copy of it: `tune check FILE --set ...`.",
        )


def _findings(written: SB3Config, options: ProbeOptions, run: Run) -> Iterator[Finding | None]:
    config = settled(written, run)
    yield from (Finding("repaired", line) for line in handling_of(config))
    as_this = config.env.model_dump(include={"reward_from", "stateful", "stagger"})
    test_env, holdout_env = evaluation_env_of(config), holdout_env_of(config)
    train_episodes = [Scenario(seed=config.seed + index) for index in range(2)]
    test_episodes = evaluation_episodes(config.evaluation)[:2]
    scored = [("test_env", test_env, test_episodes)]
    if config.holdout_env or config.evaluation.holdout_scenarios:
        scored.append(("holdout_env", holdout_env, holdout_episodes(config.evaluation, config.seed)[:2]))
    apart = bool(config.test_env or any(episode.options for episode in test_episodes))

    is_open = written.env.reward_from == "auto" and config.env.reward_from == "env"
    if is_open and config.evaluation.metric.name == "reward" and (test_env.wrappers or test_env.vec_wrappers):
        yield run(lambda: reward_finding(test_env, "test_env", test_episodes[0]))
    if written.env.stateful == "auto" and carries_state(config.env):
        yield run(lambda: own_statistics_finding(test_env, test_episodes[0]))
    unseeded = _gravest(seed_finding(env, name, episodes[0], run) for name, env, episodes in scored)
    yield unseeded or (train_seed_finding(config.env, train_episodes[0], run) if apart else None)
    if options.holdout or len(scored) > 1:
        tasks = {task: with_env(each, **as_this) for task, each in options.tasks.items()}
        yield holdout_finding(config, run) or overlap_finding(tasks, run)
    for name, variants in options.variants.items():
        yield scale_finding(name, [settled(with_env(each, **as_this), run) for each in variants], run)
    yield run(lambda: global_seed_finding(config.env, train_episodes[0]))
    sections = [("env", config.env, train_episodes), *scored[0 if apart else 1 :]]
    misfits = (run(partial(observation_finding, env, name, episodes)) for name, env, episodes in sections)
    yield _gravest(misfits)
    yield None if unseeded else identical_episodes_finding(config, run)
    built, is_vector = run(lambda: _findings_as_built(config)) or ([], False)
    yield from built
    in_one_process = is_vector or "sync" in (config.env.vectorize, test_env.vectorize)
    if in_one_process and run(lambda: disturbance(config, vectors_too=True)) == SHARES_STATE:
        cure = (
            "Let the factory give each env a process" if is_vector else "Write `env: {vectorize: subprocess}`"
        )
        yield Misleading(
            "shared-state",
            f"Two instances of {config.env.id} in one process disturb each other: an episode changed when another "
            "instance was built and stepped. Each agent then acts on one world and is paid from another, in "
            f"training and in tests. {cure}, or keep the state in `self`.",
        )


def _gravest(findings: Iterable[Finding | None]) -> Finding | None:
    return max(filter(None, findings), key=lambda finding: isinstance(finding, Misleading), default=None)


def _findings_as_built(config: SB3Config) -> tuple[list[Finding], bool]:
    """And whether the factory gives a vector env."""
    few = config.env.model_copy(update={"n_envs": min(config.env.n_envs, 2)})
    small = config.model_copy(update={"env": few, "test_env": config.test_env | {"n_envs": 1}})
    findings = []
    with contextlib.closing(open_envs(small)) as envs:
        core, dropped = envs.train.unwrapped, repair_of(envs.train).dropped
    if dropped:
        findings.append(
            Finding(
                "dropped-observation",
                f"The observation's {', '.join(dropped)} is text or has no fixed size, so it is dropped and the "
                "agent never sees it. If the task depends on it, encode it as numbers in a wrapper, and name "
                "that under `env.wrappers`.",
            )
        )
    if isinstance(core, VectorForTraining) and core.wastes_a_step:
        findings.append(
            Finding(
                "vector-reset",
                f"The vector env of {config.env.id} cannot reset one of its envs alone, and spends a step on each "
                "reset. Training counts that step against the budget and learns next to nothing from it; test "
                "scores are exact. Let it take `options={'reset_mask': mask}` in reset, or make it with "
                "`autoreset_mode=SAME_STEP`. For gym.make_vec, pass `vectorization_mode='sync'`.",
            )
        )
    if envs.config.env.one_instance and not config.env.one_instance:
        findings.append(
            Finding(
                "one-instance",
                f"A second instance of {config.env.id} cannot be built beside the first, so each run is scored on "
                "its train env, and two workers on one machine will crash each other's runs. If each instance "
                "only needs its own port or the like, write `env: {instance_arg: worker_id}`. Otherwise write "
                "`env: {one_instance: true}`, and use `--workers 1`.",
            )
        )
    return findings, isinstance(core, VectorForTraining)
