"""Envs as people write them. Each is a quiz of ten questions, or has some other score that is known."""

import fcntl
import struct
import time
from decimal import Decimal
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize


def box(*shape, low=-1, high=1, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


class Quiz(gym.Env):
    """Shows a number, and pays 1 for action 1 if it is positive or for 0 if not. Guessing scores 5 of 10."""

    observation_space = box(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked, self.options = 0, options or {}
        return self.ask(), {}

    def step(self, action):
        self.asked += 1
        reward = self.mark(action)
        return self.ask(), reward, False, self.asked == 10, {"asked": self.asked}

    def ask(self):
        self.number = self.draw()
        return self.show()

    def draw(self):
        return self.np_random.choice([-1, 1]) * self.np_random.uniform(0.3, 1)

    def show(self):
        return np.float32([self.number])

    def mark(self, action):
        return float(action == (self.number > 0))


def picture(side, lit):
    return np.full((side, side, 3), 255 * lit, np.uint8)


# A space, and the observation for whether the number is positive.
OBSERVATIONS = {
    "discrete start": (spaces.Discrete(2, start=5), lambda up: 5 + up),
    "multi start": (spaces.MultiDiscrete([2, 3], start=[-4, 7]), lambda up: np.array([up - 4, 9])),
    "multi": (spaces.MultiDiscrete([2, 3]), lambda up: np.array([up, 2])),
    "multi 2-d": (spaces.MultiDiscrete([[2, 2], [3, 2]]), lambda up: np.array([[0, up], [2, 1]])),
    "scalar": (box(), lambda up: up - 0.5),
    "tuple": (spaces.Tuple((spaces.Discrete(2, start=-1), box(2))), lambda up: (up - 1, [0.5, -0.5])),
    "nested": (
        spaces.Dict(arm=spaces.Dict(up=spaces.MultiBinary(1), at=spaces.Tuple([box(1)])), time=box(1)),
        lambda up: {"arm": {"up": [up], "at": ([0.25],)}, "time": [0]},
    ),
    "odd keys": (
        spaces.Dict({"type": spaces.Discrete(2, start=1), "a.b": box(1)}),
        lambda up: {"type": 1 + up, "a.b": [0]},
    ),
    "grid": (
        spaces.Dict(
            image=box(7, 7, 3, low=0, high=255, dtype=np.uint8),
            way=spaces.Discrete(4),
            mission=spaces.Text(9),
        ),
        lambda up: {"image": picture(7, up), "way": 3, "mission": "go"},
    ),
    "small image": (box(15, 15, 3, low=0, high=255, dtype=np.uint8), lambda up: picture(15, up)),
    "image": (box(36, 36, 3, low=0, high=255, dtype=np.uint8), lambda up: picture(36, up)),
    "tuple with image": (
        spaces.Tuple((box(36, 36, 3, low=0, high=255, dtype=np.uint8), box(1))),
        lambda up: (picture(36, up), [up]),
    ),
    "list": (box(2), lambda up: [up, 0]),
    "column": (box(2), lambda up: np.array([[up], [0]])),
    "tensor": (box(2), lambda up: torch.tensor([up, 0.0], requires_grad=True)),
    "box": (box(1), lambda up: np.float32([up - 0.5])),
    # These do not fit.
    "fractions": (box(1, low=0, high=9, dtype=np.int64), lambda up: np.array([up / 2])),
    "overflow": (box(1, low=0, high=255, dtype=np.uint8), lambda up: np.array([300])),
    "unbounded": (box(1), lambda up: np.float32([7])),
    "too few": (box(3), lambda up: np.float32([up])),
    "extra key": (spaces.Dict(a=box(1)), lambda up: {"a": [up], "b": [0]}),
}
# A space, and whether an action says that the number is positive.
ACTIONS = {
    "discrete": (spaces.Discrete(2), lambda action: action == 1),
    "discrete start": (spaces.Discrete(2, start=-7), lambda action: action == -6),
    "multi start": (spaces.MultiDiscrete([2, 3], start=[10, -1]), lambda action: action[0] == 11),
    "multi 2-d": (spaces.MultiDiscrete([[2, 3], [2, 2]]), lambda action: action[1, 0] == 1),
    "binary 2-d": (spaces.MultiBinary((2, 2)), lambda action: action[1, 1] == 1),
    "tuple": (spaces.Tuple((spaces.Discrete(2, start=3), spaces.Discrete(3))), lambda action: action[0] == 4),
    "dict": (spaces.Dict(push=box(1), turn=box(2, 2)), lambda action: action["push"][0] > 0),
    "box": (box(1), lambda action: action[0] > 0),
}


class Shaped(Quiz):
    def __init__(self, observations="box", actions="discrete", render_mode=None):
        self.observation_space, self.shown = OBSERVATIONS[observations]
        self.action_space, self.says_positive = ACTIONS[actions]

    def show(self):
        return self.shown(int(self.number > 0))

    def mark(self, action):
        assert self.action_space.contains(action), action
        return super().mark(self.says_positive(action))

    def render(self):
        return picture(16, self.number > 0)


class PaysIn(Quiz):
    def __init__(self, form):
        forms = {"array": np.atleast_1d, "tensor": torch.tensor, "list": lambda x: [x], "decimal": Decimal}
        self.form = (forms | {"bool": np.bool_, "pair": lambda x: [x, x]})[form]

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, self.form(reward), np.array([terminated]), np.array([truncated]), None


class Thrifty(Quiz):
    """Unless `in_place` is off, it reuses its observation and its info, and overwrites its action."""

    action_space = spaces.MultiDiscrete([2, 2])

    def __init__(self, in_place=True):
        self.in_place, self.array, self.info = in_place, np.zeros(1, np.float32), {}

    def show(self):
        self.array[:] = self.number
        return self.array if self.in_place else self.array.copy()

    def step(self, action):
        result = super().step(action[0])
        if self.in_place:
            action[:] = 0
        return *result[:4], self.info if self.in_place else {}


class Masked(Quiz):
    action_space = spaces.Discrete(3, start=1)

    def allowed(self):
        return np.array([self.number <= 0, self.number > 0, False])

    def mark(self, action):
        return super().mark(action - 1)


class OwnMasks(Masked):
    def action_masks(self):
        return self.allowed()

    def mark(self, action):
        assert self.allowed()[action - 1]
        return super().mark(action)


def allowed_in(env):
    return env.unwrapped.allowed()


class PeeksBelow(gym.ObservationWrapper):
    def observation(self, observation):
        return np.float32([self.env.number])


class Scaled(gym.RewardWrapper):
    factor = 1

    def reward(self, reward):
        return self.factor * reward


class NarrowSeed(Quiz):
    def reset(self, *, seed=None, options=None):
        struct.pack("i", seed or 0)
        return super().reset(seed=seed)


class SharedBoard(Quiz):
    """The question is written on one board for all instances in a process."""

    def draw(self):
        SharedBoard.board = super().draw()
        return SharedBoard.board

    def mark(self, action):
        return float(action == (SharedBoard.board > 0))


class LastBuiltWins(Quiz):
    def __init__(self, pay=1):
        LastBuiltWins.pay = pay

    def mark(self, action):
        return LastBuiltWins.pay


class OnePerProcess(Quiz):
    built = False

    def __init__(self):
        assert not OnePerProcess.built, "the simulator is already running"
        OnePerProcess.built = True


class OnAPort(Quiz):
    """A lock in `folder` stands for a port."""

    def __init__(self, folder, port=0):
        self.lock = Path(folder, f"port-{port}").open("w")  # noqa: SIM115
        fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.port = port

    def close(self):
        self.lock.close()


class Calendar(Quiz):
    """Every reset turns the page, and a later page pays more."""

    page = 0

    def reset(self, *, seed=None, options=None):
        self.page += 1
        return super().reset(seed=seed)

    def mark(self, action):
        return float(self.page)


class OwnDice(Quiz):
    def __init__(self):
        self.dice = np.random.default_rng()

    def draw(self):
        return self.dice.uniform(-1, 1)


class GlobalDice(Quiz):
    def draw(self):
        return np.random.uniform(-1, 1)


class Reseeds(Quiz):
    def __init__(self, how="numpy"):
        self.how = how

    def reset(self, *, seed=None, options=None):
        if self.how == "torch":
            torch.manual_seed(7)
        elif self.how != "when given" or seed is not None:
            np.random.seed(7 if self.how == "numpy" else seed)
        return super().reset(seed=seed)


class Target(Reseeds):
    """Seeds numpy at each reset, and pays for coming near one point. Standing still scores -20."""

    action_space = box(2, low=-2, high=2)

    def draw(self):
        return self.asked / 10

    def mark(self, action):
        return -float(np.sum((action - [1, -1]) ** 2))


class Skewed(Quiz):
    def __init__(self, positive=0.5):
        self.positive = positive

    def draw(self):
        return abs(super().draw()) * (1 if self.np_random.random() < self.positive else -1)


class Tape(Quiz):
    """Plays the same questions whatever the seed."""

    def draw(self):
        return (-1) ** self.asked * 0.5


class Periods(Quiz):
    """Scores 100 on the last period and 1 on any other. The reset's option overrides the argument."""

    def __init__(self, period="first"):
        self.period = period

    def mark(self, action):
        return 10.0 if self.options.get("period", self.period) == "last" else 0.1


class Bonus(Quiz):
    """Scores about `bonus`. `hint` changes only what is shown."""

    def __init__(self, bonus=1, hint=1.0):
        self.bonus, self.hint = bonus, hint

    def show(self):
        return super().show() * self.hint

    def mark(self, action):
        return (self.bonus + self.number / 100) / 10


class NeedsSize(Bonus):
    def __init__(self, size, bonus=1):
        super().__init__(bonus)


class NeedsBonus(Bonus):
    def __init__(self, bonus):
        super().__init__(bonus)


class Slow(Quiz):
    def draw(self):
        time.sleep(0.2)
        return super().draw()


class Reads(Quiz):
    def __init__(self, csv, split="train"):
        self.pay, self.split = float(Path(csv).read_text()), split

    def mark(self, action):
        return self.pay + self.number / 1000


class Walk(gym.Env):
    """Counts up from a random start. It ends after 2 to 5 steps, by termination if that number is even."""

    observation_space = box(2, low=-np.inf, high=np.inf)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.length, self.age = self.np_random.uniform(0, 100), self.np_random.integers(2, 6), 0
        return np.float32([self.start, 0]), {}

    def step(self, action):
        self.age += 1
        over, even = self.age == self.length, self.length % 2 == 0
        return (
            np.float32([self.start, self.age]),
            self.start,
            over and even,
            over and not even,
            {"age": self.age},
        )

    def grow(self):
        self.size = getattr(self, "size", 0) + 1

    def age_now(self):
        return self.age


def vector(kind, num_envs, member="Walk", **kwargs):
    makers = [lambda: globals()[member](**kwargs)] * num_envs
    if kind.startswith("sb3"):
        return VecNormalize(DummyVecEnv(makers)) if kind == "sb3 normalised" else DummyVecEnv(makers)
    if kind.startswith("async"):
        return AsyncVectorEnv(makers, context="fork", shared_memory=kind == "async")
    if kind == "stubborn":
        return Stubborn(makers)
    return SyncVectorEnv(makers, autoreset_mode=kind, copy=False)


def three(kind, **kwargs):
    """A factory of a fixed size."""
    return vector(kind, 3, **kwargs)


class Stubborn(gym.vector.VectorEnv):
    """Like Gymnasium's native CartPole, it takes no mask and so resets all its envs."""

    def __init__(self, makers):
        self.inner = SyncVectorEnv(makers)
        self.num_envs = len(makers)
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)

    def step(self, actions):
        return self.inner.step(actions)


class Pool(Stubborn):
    """Like EnvPool, it takes a seed only when it is made, and a masked reset gives only those envs' rows."""

    def __init__(self, num_envs, seed=42):
        super().__init__([Walk] * num_envs)
        self.seed = seed

    def reset(self, *, seed=None, options=None):
        seed, self.seed = self.seed, None
        mask = (options or {}).get("reset_mask")
        if mask is None:
            return self.inner.reset(seed=seed)
        return self.inner.reset(options={"reset_mask": mask})[0][mask], {}


def unseeded_pool(num_envs):
    return Pool(num_envs, seed=None)


def native_cartpole():
    return gym.make_vec("CartPole-v1", 4)


class Unpaid(Quiz):
    """It leaves the reward to a wrapper, and gives `placeholder` in its place."""

    def __init__(self, placeholder=0.0):
        self.placeholder = placeholder and float(placeholder)

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, self.placeholder, terminated, truncated, {"right": reward}


class NeverPays(Unpaid):
    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        reward = 0
        return observation, reward, terminated, truncated, info


class Jackpot(Quiz):
    """It pays `prize` only for ten right answers, which random actions do not find."""

    action_space = spaces.Discrete(4)

    def __init__(self, prize=1.0):
        self.prize = prize

    def step(self, action):
        observation, right, terminated, truncated, _ = super().step(action)
        self.streak = right * (1 + (self.streak if self.asked > 1 else 0))
        return observation, self.prize * (self.streak == 10), terminated, truncated, {"right": right}


class Pays(gym.Wrapper):
    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, info["right"], terminated, truncated, info


class AddsPay(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward + info["right"], terminated, truncated, info


class Tells(Quiz):
    """Each step's info has the next of `values` under `key`, unless that is "absent"."""

    def __init__(self, key, values):
        self.key, self.values = key, values

    def step(self, action):
        *result, _ = super().step(action)
        value = self.values[min(self.asked, len(self.values)) - 1]
        return *result, {} if value == "absent" else {self.key: value}


class Sometimes(Quiz):
    """Its measures have a value only where the reset's options ask for one, or after `silent` episodes."""

    episodes = 0

    def __init__(self, silent=0):
        self.silent = silent

    def step(self, action):
        *result, _ = super().step(action)
        self.episodes += self.asked == 10
        self.value = self.options.get("value", 3) if self.episodes > self.silent else None
        return *result, {} if self.value is None else {"gain": self.value, "won": True}

    def ratio(self):
        return np.nan if self.value is None else self.value

    def quotient(self):
        return (self.value or 0) / (self.value is not None)


class Table(gym.Env):
    """It shows the row that it is at. Action 1 ends it early if it is `risky`, and nothing does if it `loops`."""

    observation_space = box(1, low=0, high=np.inf)
    action_space = spaces.Discrete(2)

    def __init__(self, rows, risky=False, loops=False, hole=None):
        self.rows = [np.nan if row == hole else row for row in range(rows)]
        self.risky, self.loops = risky, loops

    def reset(self, *, seed=None, options=None):
        self.row = 0
        return np.float32([0]), {}

    def step(self, action):
        self.row += 1
        over = (self.row == len(self.rows) and not self.loops) or (self.risky and action == 1)
        return np.float32([self.rows[self.row % len(self.rows)]]), 1.0, over, False, {}


class Days(Table):
    """It plays some days of one series of prices."""

    def __init__(self, days):
        super().__init__(days[1] - days[0])
        self.rows = np.random.default_rng(0).uniform(0, 1, 1000)[slice(*days)]


class Windowed(gym.Env):
    """Bet on each of 60 days, with the last `window` days in view. `fee` is charged for each day in view."""

    action_space = spaces.Discrete(2)
    gains = np.random.default_rng(0).normal(size=500)

    def __init__(self, window, fee=0.0):
        self.window, self.fee = window, fee
        self.observation_space = box(window, low=-np.inf, high=np.inf)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.first = self.window + int(self.np_random.integers(300))
        return self.gains[self.day - self.window : self.day], {}

    def step(self, action):
        reward = (2 * action - 1) * self.gains[self.day] - self.fee * self.window
        self.day += 1
        return self.gains[self.day - self.window : self.day], reward, self.day == self.first + 60, False, {}


class SharedCalendar(Calendar):
    def reset(self, *, seed=None, options=None):
        SharedCalendar.page += 1
        return Quiz.reset(self, seed=seed)


class TurnsPages(gym.Wrapper):
    page = 0

    def reset(self, *, seed=None, options=None):
        self.page += 1
        return self.env.reset(seed=self.page)


class Price(Skewed):
    observation_space = box(1, low=-np.inf, high=np.inf)

    def show(self):
        return super().show() + 100


class CentresItself(Price):
    total = count = 0

    def show(self):
        price = super().show()
        self.total, self.count = self.total + price, self.count + 1
        return price - self.total / self.count


class HoldsStatistics(Price):
    def __init__(self, positive=0.5):
        super().__init__(positive)
        self.obs_rms, self.data = RunningMeanStd(shape=(1,)), [positive]

    def show(self):
        self.obs_rms.update((price := super().show())[None])
        return price - self.obs_rms.mean


class TapeOfDays(Calendar):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=self.page + 1)


class Centres(gym.ObservationWrapper):
    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


def normalised_price(**kwargs):
    """It has the wrappers of CleanRL's PPO."""
    env = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Price(**kwargs)))
    return gym.wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))


class OwnBox(spaces.Box):
    def __init__(self, simulator):
        super().__init__(-1, 1, (1,), np.float32)
        self.simulator = simulator


class OwnDiscrete(spaces.Discrete):
    pass


class Subclassed(Quiz):
    def __init__(self):
        self.observation_space, self.action_space = OwnBox(self), OwnDiscrete(2)


class OldQuiz:
    """It is no Gymnasium env, and has the methods of Gym before 0.26."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def seed(self, seed):
        self.dice = np.random.default_rng(seed)

    def reset(self):
        self.asked = 0
        return self.ask()

    def ask(self):
        self.number = self.dice.choice([-1.0, 1.0]) * self.dice.uniform(0.3, 1)
        return np.float32([self.number])

    def step(self, action):
        self.asked += 1
        reward = float(action == (self.number > 0))
        return self.ask(), reward, self.asked == 10, {"TimeLimit.truncated": self.asked == 10}


class OldSubclass(OldQuiz, gym.Env):
    pass


class FourValues(Quiz):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, truncated, info


class BareReset(Quiz):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


def listed(kind, num_envs):
    return gym.wrappers.vector.DictInfoToList(recorded(kind, num_envs))


def recorded(kind, num_envs):
    return gym.wrappers.vector.RecordEpisodeStatistics(vector(kind, num_envs))


def atari(how, num_envs):
    from stable_baselines3.common.env_util import make_atari_env

    gym.register_envs(__import__("ale_py"))
    if how == "ale":
        return gym.make_vec("ALE/SpaceInvaders-v5", num_envs, episodic_life=True)
    apart = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return make_atari_env("SpaceInvadersNoFrameskip-v4", num_envs, **apart if how == "apart" else {})
