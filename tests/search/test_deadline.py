"""`total_hours`, on a simulated clock: the real planner, with workers whose runs take made-up times."""

import heapq
import random
from collections import Counter
from dataclasses import replace

import pytest

from tune.core.ledger import LifeCycle, Run, Timing, Trial
from tune.search.plan import Move, Start, next_step, on_resume
from tune.search.snapshot import Snapshot
from tune.storage.timing import LEADERS
from tune.study.space import SearchSpace

HOUR = 3600


class Simulation:
    def __init__(self, workers, cost, baseline_cost=None, seed=0, budget=(), **confirm):
        confirm |= {"baseline": "defaults"} if baseline_cost else {}
        study = {
            "algo": "ppo",
            "env": {"id": "X"},
            "budget": {"total_hours": 1} | dict(budget),
            "confirm": confirm,
        }
        self.space = SearchSpace(study)
        self.workers, self.cost, self.baseline_cost = workers, cost, baseline_cost
        self.chance = random.Random(seed)
        self.now, self.life, self.runs, self.endings = 0.0, LifeCycle(), [], []
        self.configs = {}  # each trial's quality and cost

    def snapshot(self):
        searched = [run for run in self.runs if run.phase == "search"]
        completed = sorted((run for run in searched if run.outcome == "completed"), key=lambda run: run.cost)
        timed = [run.trial for run in completed][: None if self.life.stage == "confirm" else LEADERS]
        timed = timed if self.life.winner is None else [self.life.winner]
        knows_baseline = any(run.phase == "baseline" and not run.running for run in self.runs)
        timing = Timing(
            self.now,
            self.workers,
            {trial: {None: self.configs[trial][1]} for trial in timed},
            timed[0] if timed else None,
            {None: self.baseline_cost} if knows_baseline else {},
        )
        outcomes = {run.trial: run.outcome or (None if run.running else "interrupted") for run in searched}
        unfinished = [
            Trial(number, {}, outcome, id=number, slot=number - 1)
            for number, outcome in outcomes.items()
            if outcome in (None, "interrupted")
        ]
        return Snapshot(
            *(self.space.settings, self.space.tasks, self.life, Counter(outcomes.values())),
            unfinished=unfinished,
            runs=[run for run in self.runs if run.phase != "search" or not run.outcome],
            completed_runs=completed,
            winner_id=self.life.winner,
            timing=timing,
        )

    def begin(self, step):
        trial = step.trial_id or step.slot + 1
        quality, cost = self.configs.setdefault(
            trial, (self.chance.gauss(0, 1), self.cost * self.chance.uniform(0.5, 1.5))
        )
        is_pruned = step.phase == "search" and quality < 0.3 and trial > 2
        seconds = self.baseline_cost if step.phase == "baseline" else cost / 4 if is_pruned else cost
        seconds *= self.chance.uniform(0.95, 1.1)
        run = Run(step.run_id or len(self.runs) + 1, trial, trial, step.phase, step.slot, running=True)
        self.runs[run.id - 1 : run.id] = [run]
        reward = quality + self.chance.gauss(0, 0.5)
        outcome = None if seconds > step.seconds else "pruned" if is_pruned else "completed"
        ending = {"running": False, "outcome": outcome, "rewards": [reward], "cost": -reward}
        heapq.heappush(self.endings, (self.now + min(seconds, step.seconds) + 0.1, run.id, ending))

    def run(self):
        while self.life.stage != "ended":
            step = next_step(self.snapshot()) if len(self.endings) < self.workers else None
            if isinstance(step, Start):
                self.begin(step)
            elif isinstance(step, Move):
                self.life, winner = step.to, step.to.winner
                passed_on = {"trial_id": winner, "trial": winner} if winner else {}
                self.runs = [
                    replace(run, **passed_on) if run.phase == "baseline" else run for run in self.runs
                ]
            else:
                self.now, run_id, ending = heapq.heappop(self.endings)
                self.runs[run_id - 1] = replace(self.runs[run_id - 1], **ending)
        return Counter(run.phase for run in self.runs if run.outcome)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("workers", "cost", "baseline_cost"), [(1, 80, None), (2, 150, None), (1, 60, 300), (4, 240, 500)]
)
def test_a_study_ends_whole_and_just_in_time(workers, cost, baseline_cost, seed):
    study = Simulation(workers, cost, baseline_cost, seed)
    done = study.run()
    assert 0.85 * HOUR < study.now < HOUR
    assert (done["holdout"], done["baseline"]) == (5, 5 if baseline_cost else 0)
    assert done["search"] > 10 and done["confirm"] > 0


@pytest.mark.parametrize("baseline_cost", [900, 5000])
def test_a_baseline_too_slow_is_cut_before_the_winners_own_score(baseline_cost):
    study = Simulation(1, 60, baseline_cost)
    done = study.run()
    assert 0.85 * HOUR < study.now < HOUR
    assert done["holdout"] >= 2 and done["baseline"] < 5 and done["search"] > 10


def test_runs_too_long_for_the_time_end_it_on_time_with_the_cause():
    study = Simulation(2, 4 * HOUR)
    assert not study.run()
    assert study.now < HOUR and "within budget.total_hours" in study.life.reason


def test_a_search_that_its_trials_end_is_not_drawn_out():
    done = Simulation(2, 10, budget={"trials": 30}).run()
    assert done == {"search": 30, "confirm": 3, "holdout": 5}


def test_only_more_time_opens_the_search_again():
    study = Simulation(1, 80)
    study.run()
    assert on_resume(study.snapshot(), 0).to.stage == "holdout"
    study.space = SearchSpace(study.space.document | {"budget": {"total_hours": 1.5}})
    study.life = on_resume(study.snapshot(), 0).to
    assert study.life.stage == "search"
