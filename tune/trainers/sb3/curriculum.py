"""Curricula: change the train envs at given fractions of the budget."""

import math
from collections import deque

from stable_baselines3.common.vec_env import VecEnv

from tune.core.errors import SpecError
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.vector_views import VectorForTraining


class Curriculum:
    def __init__(self, config: SB3Config, envs: VecEnv) -> None:
        for index, stage in enumerate(config.stages):
            for name in [*filter(None, [stage.call]), *stage.set]:
                if not envs.has_attr(name):
                    raise SpecError(("stages", index), f"the env has no method or attribute {name!r}.")
        self.envs = envs
        self.timesteps = config.budget.timesteps
        self.waiting = deque(sorted(config.stages, key=lambda stage: stage.at))
        self.next_at = 0.0
        # A call to one env of a factory's vector may reach them all, so that gets a single call.
        is_own_vector = isinstance(envs.unwrapped, VectorForTraining)
        self.targets: list[int | None] = [None] if is_own_vector else [*range(envs.num_envs)]

    def advance_to(self, timesteps: int) -> None:
        while self.waiting and self.waiting[0].at * self.timesteps <= timesteps:
            due = self.waiting.popleft()
            for index in self.targets:
                stage = due.model_copy(deep=True)  # an env may change what it is given
                for name, value in stage.set.items():
                    self.envs.env_method("set_wrapper_attr", name, value, indices=index)
                if stage.call:
                    self.envs.env_method(stage.call, *stage.args, indices=index, **stage.kwargs)
        self.next_at = self.waiting[0].at * self.timesteps if self.waiting else math.inf
