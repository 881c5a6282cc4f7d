"""A small trading env over a CSV of daily prices. Run this file to score holding the asset."""

import csv
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

# By time, so that nothing is scored on days that training has seen.
SPLITS = {"train": (0.0, 0.6), "test": (0.6, 0.8), "holdout": (0.8, 1.0)}
DAYS_PER_YEAR = 252
# Every episode begins this far into its split, so that windows of any length trade on the same days.
MAX_WINDOW = 64
SHORT, FLAT, LONG = range(3)


class Market(gym.Env):
    """Each day, see the last `window` returns and the position, then go short, flat or long for a year.

    `days` is a first and a last day, in place of a named split.
    """

    def __init__(
        self,
        prices: str,
        split: str = "train",
        window: int = 8,
        fee: float = 0.001,
        days: list[int] | None = None,
    ) -> None:
        if not 1 <= window <= MAX_WINDOW:
            raise ValueError(f"window must be 1 to {MAX_WINDOW}, not {window}")
        with Path(prices).open(newline="", encoding="utf-8-sig") as file:
            returns = np.diff(np.log([float(row["close"]) for row in csv.DictReader(file)]))
        start, end = days or (int(share * len(returns)) for share in SPLITS[split])
        self.returns = returns[start:end]
        self.window = window
        self.fee = fee
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (window + 1,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.day = int(self.np_random.integers(MAX_WINDOW, len(self.returns) - DAYS_PER_YEAR))
        self.position = 0
        self.gains: list[float] = []
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        position = int(action) - FLAT
        self.gains.append(position * self.returns[self.day] - self.fee * abs(position - self.position))
        self.position = position
        self.day += 1
        return self._observation(), 100 * self.gains[-1], False, len(self.gains) == DAYS_PER_YEAR, {}

    def sharpe_ratio(self) -> float:
        """The episode's, after fees, scaled to a year. Staying out of the market scores 0."""
        spread = np.std(self.gains)
        return float(np.mean(self.gains) / spread * np.sqrt(DAYS_PER_YEAR)) if spread else 0.0

    def drawdown(self) -> float:
        """The episode's largest fall from an earlier peak, as a share of that peak."""
        wealth = np.exp(np.cumsum([0.0, *self.gains]))
        return float(np.max(1 - wealth / np.maximum.accumulate(wealth)))

    def _observation(self) -> np.ndarray:
        return np.append(100 * self.returns[self.day - self.window : self.day], self.position).astype(
            np.float32
        )


def holding_sharpe_ratio(prices: str, split: str, episodes: int = 500) -> float:
    env, ratios = Market(prices, split), []
    for seed in range(episodes):
        env.reset(seed=seed)
        for _ in range(DAYS_PER_YEAR):
            env.step(LONG)
        ratios.append(env.sharpe_ratio())
    return float(np.mean(ratios))


if __name__ == "__main__":
    for name in SPLITS:
        ratio = holding_sharpe_ratio(str(Path(__file__).with_name("prices.csv")), name)
        print(f"{name}: holding the asset has a Sharpe ratio of {ratio:.2f}")
