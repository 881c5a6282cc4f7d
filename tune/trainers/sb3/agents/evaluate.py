"""Score a saved agent as its run did, and keep the episodes' steps if asked."""

from pathlib import Path

from tune.core.api_results import Score
from tune.trainers.sb3.agents.agent import Agent, chosen_episodes, open_test_envs
from tune.trainers.sb3.agents.trajectories import StepRecorder, recorded_episodes, write_trajectories
from tune.trainers.sb3.config import evaluation_env_of
from tune.trainers.sb3.evaluation import further_metrics, play_episodes, scores_of


def score_agent(
    agent: Agent, source: Path, count: int | None, seed: int | None, trajectories: Path | None
) -> Score:
    config, settings = agent._config, agent._config.evaluation
    episodes = chosen_episodes(settings, count, seed)
    with open_test_envs(agent, observer=StepRecorder if trajectories else None) as envs:
        results = play_episodes(agent.model, envs, episodes, agent.deterministic)
        recorded = recorded_episodes(envs) if trajectories else []
    if trajectories:
        write_trajectories(trajectories, recorded)
    scores = scores_of(results, settings)
    return Score(
        mean_reward=float(scores.mean()),
        std_reward=float(scores.std()),
        episodes=len(results),
        run=str(source),
        algorithm=config.algo,
        env=evaluation_env_of(config).id,
        steps=agent.model.num_timesteps,
        metric=settings.metric.name,
        metrics=further_metrics(results, settings),
        capped=sum(result.capped for result in results),
    )
