"""Do two instances of an env in one process disturb each other?"""

import contextlib
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from tune.core.config import Scenario
from tune.core.forking import in_fork
from tune.trainers.sb3.config import Env, SB3Config, evaluation_env_of
from tune.trainers.sb3.envs.own_vector import rows_of, stacked
from tune.trainers.sb3.envs.random_play import RandomActions
from tune.trainers.sb3.envs.single_env import call_maker, find_env_maker, is_vector, vector_arguments
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv
from tune.trainers.sb3.global_generators import restoring_globals
from tune.trainers.sb3.probes.replay import MIN_STEPS, replay

SECONDS = 120  # enough to start two slow simulators
SHARES_STATE = "two instances in one process disturb each other"
ONE_TO_A_PROCESS = "a process can hold only one instance"
_SOUND_PACKAGES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.")


def needs_own_processes(config: SB3Config) -> str | None:
    """The reason, if there is one."""
    sections = {"env": config.env, "test_env": evaluation_env_of(config)}
    if all(map(_is_known_sound, sections.values())) or vector_arguments(config.env, "env"):
        return None
    for section, env in sections.items():
        find_env_maker(env, section)  # imports its code once, and not again after the fork
    return in_fork(lambda: disturbance(config, vectors_too=False), SECONDS)


def _is_known_sound(env: Env) -> bool:
    """An id without a module is one of Gymnasium's, ALE's or ours."""
    wrappers = [reference for wrapper in env.wrappers for reference in wrapper]
    return ":" not in env.id and all(reference.startswith(_SOUND_PACKAGES) for reference in wrappers)


def disturbance(config: SB3Config, vectors_too: bool) -> str | None:
    """Call it in a fork. An episode is played alone, and again while other instances are built and stepped."""
    episode, test_env = Scenario(seed=config.seed), evaluation_env_of(config)
    with contextlib.ExitStack() as opened:
        env = opened.enter_context(make_lone_env(config.env, "env"))
        if is_vector(env) and not vectors_too:
            return None
        alone, again = (replay(env, episode, steps=MIN_STEPS) for _ in range(2))
        others = []
        with contextlib.suppress(Exception):  # it may have a fault of its own
            others.append(opened.enter_context(make_lone_env(test_env, "test_env")))
        if not others or test_env.id != config.env.id:
            try:
                others.append(opened.enter_context(make_lone_env(config.env, "env")))
            except Exception:
                return ONE_TO_A_PROCESS
        if not alone.matches(again):
            return None  # with nothing to compare, which is another finding
        neighbours = [_Neighbour(other, config.seed + 1) for other in others]

        def move_neighbours(_: Any) -> None:
            # Envs that merely draw from the same global generator do each other no harm.
            with restoring_globals():
                for neighbour in neighbours:
                    neighbour.move()

        together = replay(env, episode, steps=MIN_STEPS, watch=move_neighbours)
        return None if alone.matches(together) else SHARES_STATE


def members_share_a_world(env: Env, num_envs: int) -> bool:
    """It is so if a vector's first member fares otherwise when only the others act otherwise. Call it in a fork."""
    vector: Any = call_maker(env, "test_env", num_envs, 0)
    with contextlib.closing(vector.made):

        def play(others_seed: int) -> list[Any]:
            vector.reset(0, None)
            own, others = (RandomActions(VectorAsOneEnv(vector), seed) for seed in (0, others_seed))
            seen: list[Any] = []
            for _ in range(2 * MIN_STEPS):
                actions = stacked([own.draw(), *(others.draw() for _ in range(vector.size - 1))])
                observations, rewards, terminated, truncated, _ = vector.step(actions)
                if terminated[0] or truncated[0]:
                    return [*seen, rewards[0]]
                seen += [rewards[0], rows_of(observations, 0)]
            return seen

        first = play(1)
        return data_equivalence(first, play(1)) and not all(
            data_equivalence(first, play(seed)) for seed in (2, 3)
        )


class _Neighbour:
    def __init__(self, env: gym.Env, seed: int) -> None:
        self._env, self._seed = env, seed
        self._actions = RandomActions(env, 1)
        self._playing = False

    def move(self) -> None:
        if not self._playing:
            self._env.reset(seed=self._seed)
        self._playing = not any(self._env.step(self._actions.draw())[2:4])
