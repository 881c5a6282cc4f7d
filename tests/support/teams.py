"""Games of several players, each of whom is shown a sign of its own and must name it."""

import numpy as np
import pettingzoo
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecMonitor


class Relay(pettingzoo.ParallelEnv):
    """All who are still there get 1 when all are right. Player i leaves after `stays[i]` steps."""

    metadata, render_mode = {"name": "relay"}, None

    def __init__(self, stays=(10, 10), uneven=False, masks=False):
        self.possible_agents = list(range(len(stays)))
        self.stays, self.uneven, self.masks = stays, uneven, masks

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1 + agent * self.uneven,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2 + agent * self.uneven)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "dice"):
            self.dice = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        return self.deal()

    def deal(self):
        self.signs = {agent: self.dice.choice([-1, 1]) for agent in self.agents}
        seen = {
            agent: np.full(self.observation_space(agent).shape, sign, np.float32)
            for agent, sign in self.signs.items()
        }
        masks = {agent: {"action_mask": [sign < 0, sign > 0]} for agent, sign in self.signs.items()}
        return seen, masks if self.masks else {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.steps += 1
        reward = float(all(action == (self.signs[agent] > 0) for agent, action in actions.items()))
        seen, infos = self.deal()
        left = {agent: self.steps == self.stays[agent] for agent in actions}
        self.agents = [agent for agent in actions if not left[agent]]
        return seen, dict.fromkeys(actions, reward), left, dict.fromkeys(actions, False), infos

    def steps_taken(self):
        return self.steps


def in_turns(parallelizable=False):
    game = pettingzoo.utils.parallel_to_aec(Relay())
    game.metadata = {"is_parallelizable": parallelizable}
    return game


def recipe(cpus=0, monitored=False):
    """This is how PettingZoo's tutorial makes an env for SB3."""
    import supersuit

    envs = supersuit.pettingzoo_env_to_vec_env_v1(Relay())
    envs = supersuit.concat_vec_envs_v1(envs, 2, num_cpus=cpus, base_class="stable_baselines3")
    return VecMonitor(envs) if monitored else envs


class ByHand(VecEnv):
    """Its members are the players of one Relay."""

    def __init__(self, num_envs=2):
        self.game = Relay([10] * num_envs)
        super().__init__(num_envs, self.game.observation_space(0), self.game.action_space(0))

    def reset(self):
        seen = self.game.reset(self._seeds[0])[0]
        self._reset_seeds()
        return np.stack(list(seen.values()))

    def step_async(self, actions):
        self.actions = dict(enumerate(actions))

    def step_wait(self):
        seen, rewards, left, _, infos = (list(each.values()) for each in self.game.step(self.actions))
        return self.reset() if all(left) else np.stack(seen), np.array(rewards), np.array(left), infos

    def get_attr(self, name, indices=None):
        return [getattr(self.game, name)] * self.num_envs

    def close(self):
        pass

    set_attr = env_method = env_is_wrapped = close


def pair():
    return ByHand()
