"""Score a saved agent as its run did, and keep the episodes' steps if asked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tune.agents.agent import Agent, chosen_episodes, open_test_envs
from tune.agents.trajectories import StepRecorder, recorded_episodes, write_trajectories
from tune.config.resolved import evaluation_env_of
from tune.errors import TuneError
from tune.training.evaluation import further_metrics, play_episodes, scores_of


@dataclass(frozen=True)
class Score:
    algo: str
    env: str
    steps: int  # of training
    episodes: int
    metric: str
    mean: float
    std: float
    further: dict[str, float]
    capped: int  # episodes that were cut at the step cap


def score_agent(
    agent: Agent, count: int | None = None, seed: int | None = None, trajectories: Path | None = None
) -> Score:
    config, settings = agent._config, agent._config.evaluation
    episodes = chosen_episodes(settings, count, seed)
    with open_test_envs(agent, observer=StepRecorder if trajectories else None) as envs:
        results = play_episodes(agent.model, envs, episodes, settings.deterministic)
        recorded = recorded_episodes(envs) if trajectories else []
    if trajectories:
        write_trajectories(trajectories, recorded)
    scores = scores_of(results, settings)
    if not np.isfinite(scores).all():
        raise TuneError(f"The test {settings.metric.name} is not finite.")
    return Score(
        config.algo,
        evaluation_env_of(config).id,
        agent.model.num_timesteps,
        len(results),
        settings.metric.name,
        float(scores.mean()),
        float(scores.std()),
        further_metrics(results, settings),
        sum(result.capped for result in results),
    )
