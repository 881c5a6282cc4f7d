"""Tiny real studies, run in this process with children from a shared fork server."""

from pathlib import Path

from tune.api.studies import Study
from tune.runtime.lifecycle.submit import submit
from tune.runtime.worker.loop import Worker
from tune.study.loading import load_study
from tune.study.merging import merge_documents

ENVS = Path(__file__).with_name("envs.py")
TINY = {
    "algo": "ppo",
    "env": {"id": "CartPole-v1", "n_envs": 2},
    "params": {"n_steps": 32, "n_epochs": 2, "learning_rate": {"log_uniform": [1e-4, 1e-2]}},
    "budget": {"trials": 3, "timesteps": 256},
    "evaluation": {"count": 2, "episodes": 2},
    "pruner": "none",
    "confirm": False,
    # It is too short to learn anything, so tests give its trials their scores by searching what the env pays.
    "silence": ["nothing-learnt", "score-scale"],
}


def tiny(**changes):
    """A study of a few seconds, with sections merged over it."""
    return merge_documents(TINY, changes)


def toy_env(name, **kwargs):
    """An env section for one of the classes in envs.py."""
    # No experiment before a run is to meet its faults, or to write to its log.
    return {
        "id": f"{ENVS}:{name}",
        "kwargs": kwargs,
        "stateful": [],
        "stagger": 0,
        "searched": [],
        "normalize": False,
    }


class Searcher:
    def __init__(self, db, launcher):
        self.db = db
        self.launcher = launcher

    def submit(self, source, name="study", overrides=(), from_study=None, keep_trials=False):
        submit(self.db, load_study(source, overrides), name, from_study, self.launcher, keep_trials)
        return Study(self.db, name)

    def work(self, name="study"):
        Worker(self.db, self.launcher, name).run()

    def __call__(self, source, name="study", **options):
        study = self.submit(source, name, **options)
        self.work(name)
        return study
