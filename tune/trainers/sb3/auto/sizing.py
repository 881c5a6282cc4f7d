"""How long a run must be to show anything, and how much testing it can afford."""

import math
from dataclasses import dataclass

from tune.trainers.sb3.auto.facts import EnvFacts

FEWEST_STEPS, FEWEST_EPISODES = 2000, 4  # No algorithm learns from fewer.
SHORTEST_SECONDS = 1.0
# Beside the env's own work, a step takes about so many seconds to learn from, and to choose in a test.
LEARNING_SECONDS = {False: 3e-5, True: 3e-3}
ACTING_SECONDS = {False: 4e-5, True: 1e-3}
BOTH_WAYS = 1.3  # The first tests are played twice, with sampled actions too.
TEST_SHARE = (
    0.16  # Tests may take this much of a run. The estimates above are cautious, so most take half of it.
)
MOST_TEST_SHARE = 0.4  # Where one episode is too costly for that, they may take this much.
COUNTS, MOST_EPISODES = (5, 4, 3, 2), 30
FEWEST_EPISODES_AT_FULL_COUNT = 4


@dataclass(frozen=True)
class Tests:
    count: int
    episodes: int


def episode_seconds(facts: EnvFacts) -> float:
    """What one test episode costs."""
    return BOTH_WAYS * facts.test_steps * (facts.step_seconds + ACTING_SECONDS[facts.images])


def shortest_run(facts: EnvFacts, fewest_test_episodes: int) -> float:
    """Its seconds of training, to two digits."""
    steps = max(FEWEST_STEPS, FEWEST_EPISODES * facts.episode_steps)
    learning = steps * (facts.step_seconds + LEARNING_SECONDS[facts.images])
    testing = fewest_test_episodes * episode_seconds(facts)
    return float(f"{max(learning, testing * (1 / MOST_TEST_SHARE - 1), SHORTEST_SECONDS):.2g}")


def tests_within(facts: EnvFacts, run_seconds: float, count: int | None, episodes: int | None) -> Tests:
    """What the user has not set is chosen to fit. Fewer tests come before very noisy ones."""
    affordable = TEST_SHARE * run_seconds / episode_seconds(facts)
    wanted = episodes or FEWEST_EPISODES_AT_FULL_COUNT
    count = count or next((each for each in COUNTS if each * wanted <= affordable), COUNTS[-1])
    return Tests(count, episodes or min(max(math.floor(affordable / count), 1), MOST_EPISODES))
