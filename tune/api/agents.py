"""Use a trained agent."""

from pathlib import Path
from typing import TYPE_CHECKING

from tune.api import PathLike

if TYPE_CHECKING:
    from tune.agents.agent import Agent


def load_agent(folder: PathLike) -> "Agent":
    """The best agent of a run folder."""
    from tune.agents.agent import load_agent as load  # imports torch

    return load(Path(folder))
