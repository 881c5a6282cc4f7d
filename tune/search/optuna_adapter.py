"""Let Optuna's samplers and pruners read the ledger's records."""

import statistics
import warnings
from collections.abc import Callable, Container, Sequence
from typing import Any, ClassVar

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from tune.core.ledger import COUNTED, History, Run, Trial
from tune.core.objective import bounded
from tune.search.merits import merits
from tune.search.options import with_options
from tune.search.samplers import Request
from tune.search.scales import from_sampler, sampler_distribution, to_sampler
from tune.study.distributions import Distribution
from tune.study.region import Params
from tune.study.space import SearchSpace

VIOLATION_NOTE = "constraints:violation"  # Optuna's samplers rank such a trial below every feasible one.
ReadTrials = Callable[[], Sequence[FrozenTrial]]


def optuna_state(outcome: str | None) -> TrialState:
    """A config that fails by its own fault shows as pruned, since Optuna's samplers ignore failed trials."""
    if outcome in (None, "completed"):
        return TrialState.COMPLETE if outcome else TrialState.RUNNING
    return TrialState.PRUNED if outcome in COUNTED and outcome != "crashed" else TrialState.FAIL


class OptunaSampler:
    sampler_class: ClassVar[Callable[..., BaseSampler]]

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.scales = {name: sampler_distribution(found) for name, found in space.distributions.items()}
        self._ended: dict[int, FrozenTrial] = {}

    def build(self, request: Request) -> BaseSampler:
        return with_options(
            self.sampler_class, {"seed": request.seed}, self.space.settings.sampler, "sampler"
        )

    def stand_in_costs(self, trials: Sequence[Trial]) -> dict[int, list[float]]:
        """The trials with these numbers show as completed, since the sampler would ignore or misread them."""
        if self.space.objective.others:
            return {number: [-merit] for number, merit in merits(trials, self.space.objective).items()}
        guides = {trial.number: trial.guide_merit for trial in trials if trial.guide_merit is not None}
        own = [bounded(trial.cost) for trial in trials if guides and trial.cost is not None] or [0.0]
        centre, spread = statistics.mean(own), statistics.pstdev(own) or 1.0
        return {number: [centre - spread * merit] for number, merit in guides.items()}

    def propose(self, request: Request) -> Params:
        costs, trial = self.stand_in_costs(request.trials), create_trial(state=TrialState.RUNNING)
        history = [self._shown(past, costs.get(past.number)) for past in request.trials]
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = self.build(request)
            study = _study_of(lambda: history, sampler, {})
            joint = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))

            def pick(distribution: Distribution) -> Any:
                name, scale = distribution.name, self.scales[distribution.name]
                if name in request.fixed or scale.single():
                    return request.fixed.get(name, distribution.samples()[0])
                value = (
                    joint[name] if name in joint else sampler.sample_independent(study, trial, name, scale)
                )
                return from_sampler(distribution, value)

            return self.space.draw(pick)

    def _shown(self, trial: Trial, costs: list[float] | None) -> FrozenTrial:
        if not costs and trial.number in self._ended:
            return self._ended[trial.number]
        known = self.space.distributions
        shown = _frozen(trial.number, "completed" if costs else trial.outcome)
        shown.values = costs or (None if trial.cost is None else [trial.cost])
        shown.intermediate_values = dict(enumerate(map(self.space.objective.as_cost, trial.rewards or []), 1))
        shown.system_attrs = {VIOLATION_NOTE: trial.violation} if trial.violation and not costs else {}
        shown.params = {
            name: to_sampler(known[name], value)
            for name, value in (trial.params or {}).items()
            if name in known and known[name].holds(value)
        }
        shown.distributions = {name: self.scales[name] for name in shown.params}
        if not costs and trial.outcome in COUNTED:
            self._ended[trial.number] = shown
        return shown


class OptunaPruner:
    """It sees each run of the task as a trial, without the other runs' infeasible evaluations."""

    def __init__(self, space: SearchSpace, pruner: BasePruner) -> None:
        self.space = space
        self._pruner = pruner
        self._ended: dict[int, FrozenTrial] = {}

    def should_prune(self, run: Run, history: History) -> bool:
        own = self._shown(run, None)

        def read() -> list[FrozenTrial]:
            others = (other for other in history.runs() if other.task == run.task and other.id != run.id)
            return [
                own,
                *(self._shown(other, other.violations) for other in others if other.running or other.outcome),
            ]

        # The rung that an infeasible evaluation reaches must not count against other runs.
        is_infeasible = run.violations and run.violations[-1]
        notes = {} if is_infeasible or run.pruner_notes is None else run.pruner_notes
        return self._pruner.prune(_study_of(read, RandomSampler(), notes), own)

    def _shown(self, run: Run, violations: list[float] | None) -> FrozenTrial:
        if run.id in self._ended:
            return self._ended[run.id]
        shown = _frozen(run.trial or 0, run.outcome)
        shown.system_attrs = dict(run.pruner_notes or {})
        shown.intermediate_values = {
            step: self.space.objective.as_cost(reward)
            for step, reward in enumerate(run.rewards or [], 1)
            if not (violations and violations[step - 1])
        }
        if run.outcome:
            self._ended[run.id] = shown
        return shown


def _frozen(number: int, outcome: str | None) -> FrozenTrial:
    trial = create_trial(state=TrialState.RUNNING)
    trial.number, trial.state = number, optuna_state(outcome)
    return trial


class _ShownTrials(optuna.storages.InMemoryStorage):
    def __init__(self, read: ReadTrials, notes: dict[str, Any]) -> None:
        super().__init__()
        self._read, self._notes = read, notes

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._read() if states is None or trial.state in states]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._notes[key] = value


def _study_of(read: ReadTrials, sampler: BaseSampler, notes: dict[str, Any]) -> optuna.Study:
    """It shows those trials without copying them, and `notes` receives what is noted on the one in question."""
    return optuna.create_study(storage=_ShownTrials(read, notes), sampler=sampler, study_name="study")
