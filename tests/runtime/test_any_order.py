"""Whatever order commands and faults come in, budgets stay exact and a named winner has an agent."""

import pytest

from tests.support.stories import Story, assert_exact, noisy


def seeds(quick, slow):
    return [
        *range(quick),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, quick + slow)),
    ]


@pytest.mark.parametrize("seed", seeds(quick=5, slow=9))
def test_trials_of_one_run(scripted, seed):
    scripted.launcher.script = noisy
    story = Story(scripted, seed)
    story.tell(80)
    assert_exact(story)


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(quick=2, slow=4))
def test_trials_of_several_tasks_and_seeds(scripted, seed):
    scripted.launcher.script = noisy
    tasks = {name: {"env": {"kwargs": {"task": name}}} for name in "ab"}
    story = Story(scripted, seed, tasks=tasks, seeds_per_trial=1 + seed % 2)
    story.tell(120)
    assert_exact(story)
