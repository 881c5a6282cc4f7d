"""An Optuna study that shows a sampler or a pruner the trials that we give it, without copying them."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import optuna
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

ReadTrials = Callable[[], Sequence[FrozenTrial]]
KeepNote = Callable[[int, str, Any], None]


class _ShownTrials(optuna.storages.InMemoryStorage):
    def __init__(self, read: ReadTrials, keep_note: KeepNote | None) -> None:
        super().__init__()
        self._read = read
        self._keep_note = keep_note

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._read() if states is None or trial.state in states]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        if self._keep_note:
            self._keep_note(trial_id, key, value)


def study_view(
    read: ReadTrials,
    name: str = "view",
    sampler: BaseSampler | None = None,
    keep_note: KeepNote | None = None,
) -> optuna.Study:
    """`keep_note` receives the system attributes that are set on a trial. Without it they are dropped."""
    storage = _ShownTrials(read, keep_note)
    return optuna.create_study(storage=storage, sampler=sampler or RandomSampler(), study_name=name)
