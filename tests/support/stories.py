"""A study under a random order of commands and faults, and what must hold throughout."""

import contextlib
import random
from collections import Counter
from pathlib import Path

import optuna

from tests.support.by_hand import carry_out, end, take
from tests.support.scripted import paying
from tune import InputError
from tune.core.records import RunResult
from tune.storage import attempts, runs, trials
from tune.storage.artifacts import kept
from tune.storage.outcomes import COUNTED, HANDED_BACK, OPTUNA_STATES


def noisy(config, evaluation):
    """Lucky evaluations often put the winner outside the trials that keep their agent. Some runs fail."""
    chance = random.Random(f"{config.seed} {config.env.kwargs} {evaluation}")
    if chance.random() < 0.02:
        return RunResult("diverged", "NaN")
    return config.env.kwargs["pay"] / 1000 + chance.gauss() + 20 * (evaluation == 1) * chance.random()


class Story:
    """A study, the attempts that its workers hold, and what its user has asked for so far."""

    def __init__(self, search, seed, **changes):
        self.search, self.chance = search, random.Random(seed)
        confirm = {"runs": 2, "holdout": seed % 3}
        self.source = paying(
            confirm=confirm,
            keep={"agents": 1},
            pruner="auto",
            sampler="random",
            evaluation={"count": 3},
            seed=seed,
            **changes,
        )
        self.study = search.submit(self.source)
        self.held, self.zombies, self.workers = [], [], 0
        self.trials, self.holdout = 3, confirm["holdout"]
        self.has_had_agent = set()
        self.tasks = self.study._stored().space.tasks

    def begun(self, phase):
        return len(
            {run.slot for run in runs.all_of(self.search.db, self.study._stored().id) if run.phase == phase}
        )

    def claim(self):
        self.workers += 1
        if len(self.held) < 3 and (claimed := take(self.search, f"worker {self.workers}")):
            self.held.append(claimed)

    def pop(self):
        return self.held.pop(self.chance.randrange(len(self.held)))

    def finish(self):
        if self.held:
            carry_out(self.search, self.pop())

    def lose(self):
        if self.held:
            self.zombies.append(self.pop())
            end(self.search, self.zombies[-1], self.chance.choice(HANDED_BACK))

    def wake(self):
        if self.zombies:
            carry_out(self.search, self.zombies.pop())

    def stop(self):
        self.study.stop()

    def start(self):
        self.search.submit(self.source)

    def change_budget(self):
        asked = self.chance.randint(1, self.trials + 3)
        begun = sum(trial.outcome not in HANDED_BACK for trial in self.study.trials())
        self.search.submit(self.source, overrides=[f"budget.trials={asked}"])
        self.trials = max(asked, begun)
        assert self.study.status().budget == self.trials

    def confirm(self):
        added, holdout = self.chance.randint(0, 2), self.chance.choice([None, self.holdout + 1])
        before = self.study._stored().life.confirm_rounds
        with contextlib.suppress(InputError):
            self.study.confirm(added, holdout, workers=0)
            self.holdout = holdout or self.holdout
            life = self.study._stored().life
            assert life.confirm_rounds == before + added or self.study.status().outcomes["completed"] == 1

    def check(self):
        status, stored = self.study.status(), self.study._stored()
        assert (
            sum(trial.outcome not in HANDED_BACK for trial in trials.all_of(self.search.db, stored.id))
            <= status.budget
        )
        assert self.begun("confirm") <= stored.life.confirm_rounds
        assert stored.space.settings.confirm.holdout == self.holdout
        holders = kept.holders(self.search.db, stored.id)["agent"]
        agents = Counter(
            trial
            for trial, _ in {
                (run.trial, run.task) for run in runs.with_ids(self.search.db, holders) if run.outcome
            }
        )
        with_agents = {trial for trial, count in agents.items() if count == len(self.tasks.names)}
        if self.has_had_agent:  # some winner's stays, until another winner has one
            assert with_agents & (self.has_had_agent | {stored.life.winner})
        self.has_had_agent |= with_agents & {stored.life.winner}
        if status.state == "finished" and status.confirmed:
            assert status.confirmed.trial in with_agents

    def tell(self, events):
        weights = {self.claim: 12, self.finish: 9, self.lose: 2, self.wake: 1}
        weights |= dict.fromkeys((self.stop, self.start, self.change_budget, self.confirm), 1)
        for event in self.chance.choices(list(weights), list(weights.values()), k=events):
            event()
            self.check()
        self.start()
        while not self.study.status().finished:
            self.claim()
            self.finish()
            self.check()


def assert_exact(story):
    search, study = story.search, story.study
    status, stored, listed = study.status(), study._stored(), study.runs()
    assert (status.state, status.trials_done, status.running) == ("finished", status.budget, 0)
    assert status.extra_runs_done == status.extra_runs
    per_round = len(story.tasks.names)
    confirming = [run for run in listed if run.phase == "confirm"]
    assert len(confirming) == stored.life.confirm_rounds * per_round
    assert all(run.outcome in COUNTED for run in confirming)
    assert len(status.confirmed.scores) + status.confirmed.failed == story.holdout
    assert all(attempt.outcome for attempt in attempts.all_of(search.db, stored.id))
    assert not kept.holders(search.db, stored.id)["checkpoint"]
    mirrored = optuna.load_study(study_name="study", storage=search.db.optuna).trials
    assert [(trial.state, trial.value, trial.params) for trial in mirrored] == [
        (OPTUNA_STATES[trial.outcome], trial.cost, trial.params if theirs.params else {})
        for trial, theirs in zip(study.trials(), mirrored, strict=True)
    ]
    study.export_model("agent")
    assert len(list(Path("agent").rglob("model.zip"))) == per_round
