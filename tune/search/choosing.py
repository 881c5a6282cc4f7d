"""What the planner asks during confirmation: how many rounds there are, who gets the next, and who wins."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from tune.core.ledger import Run
from tune.search import finalists, front
from tune.search.rounds import Round, evidence
from tune.study.schema import Settings
from tune.study.tasks import Tasks


class Chooser(Protocol):
    """Trials are given by number."""

    def winner(self) -> int: ...

    def next_to_confirm(
        self, among: Collection[int], running: Mapping[int, int], left: int
    ) -> int | None: ...


def planned_rounds(settings: Settings, trials: int, every: int = finalists.TRIALS_PER_RUN) -> int:
    """How many confirmation rounds a search of that many trials gets. By default, one for `every` trials."""
    confirm = settings.confirm
    # Where runs grow, the better configs have run again already.
    if confirm is None or (confirm.runs is None and settings.budget.grows):
        return 0
    if confirm.runs is not None:
        return confirm.runs
    rounds = finalists.default_runs(trials, every)
    objectives = len(settings.evaluation.objectives)
    return front.default_runs(trials, objectives, rounds) if objectives else rounds


def chooser(
    searched: Sequence[Run], confirmation: Sequence[Round], tasks: Tasks, settings: Settings
) -> Chooser:
    """It is never shown the holdout, which must have no part in any choice."""
    if settings.evaluation.objectives:
        return front.Front(searched, confirmation, tasks, settings.evaluation.objective)
    return _Finalists(*evidence(searched, confirmation, tasks, settings.evaluation.objective))


class _Finalists:
    def __init__(self, first: dict[int, finalists.Curve], further: dict[int, list[finalists.Curve]]) -> None:
        self._first, self._further = first, further

    def winner(self) -> int:
        return finalists.choose_winner(self._first, self._further)

    def next_to_confirm(self, among: Collection[int], running: Mapping[int, int], left: int) -> int | None:
        first = {trial: curve for trial, curve in self._first.items() if trial in among}
        return finalists.next_to_confirm(first, self._further, running, left)
