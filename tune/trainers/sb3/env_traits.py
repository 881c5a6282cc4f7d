"""What a config says of how its envs are handled. Importing this loads no torch."""

from typing import TYPE_CHECKING

from tune.core.trainer import Document
from tune.study.places import holds, leaves, searched_values
from tune.study.space import SearchSpace

if TYPE_CHECKING:
    from tune.trainers.sb3.config import Env, SB3Config


def with_searched_arguments(parsed: Document, space: SearchSpace) -> Document:
    """Tell each run which of its env's arguments were drawn, so that none of them can buy a better score."""
    env = parsed.get("env")
    if not isinstance(env, dict) or "score-scale" in space.settings.silence:
        return parsed
    paths = [
        list(path)
        for path, _ in searched_values(env.get("kwargs"), ("kwargs",))
        if path[1:] and not any(holds(task.env, path) for task in space.tasks.by_name.values())
    ]
    return parsed | {"env": {"searched": paths} | env} if paths else parsed


def learning_wrappers(env: "Env") -> list[str]:
    return [] if env.stateful == "auto" else [name for name in env.stateful if name != "env"]


def carries_state(env: "Env") -> bool:
    """Then its episodes depend on those before them, and each evaluation needs a new instance."""
    return env.stateful != "auto" and "env" in env.stateful


def handling_of(config: "SB3Config") -> list[str]:
    """A line for each thing that is done for the sake of a right score."""
    env, test_kwargs = config.env, config.test_env.get("kwargs") or {}
    lines = [f"tests use what {name} has learnt in training" for name in learning_wrappers(env)]
    if env.reward_from not in ("auto", "env"):
        lines.append(f"the score is the reward that the wrapper {env.reward_from} gives")
    if carries_state(env):
        lines.append("each evaluation gets a new test env, since an episode depends on those before it")
    if env.stagger not in ("auto", 0):
        lines.append(f"training begins at several points of the episode, which has {env.stagger:,} steps")
    left_out = [name for name, value in leaves(test_kwargs, "env.kwargs.") if value is None]
    return lines + [f"tests leave {name} at its default, so that all are scored alike" for name in left_out]
