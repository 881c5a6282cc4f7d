"""Mend what optuna-dashboard's server gives its pages. Nothing stored changes, and none of its code."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import bottle
import optuna
from optuna.trial import TrialState
from optuna.visualization import plot_contour, plot_rank, plot_slice

from tune.core.text import inert, printable
from tune.results.status import read_status
from tune.results.summary import winner_line
from tune.search.scales import stored_distribution
from tune.storage import studies
from tune.storage.database import Database
from tune.storage.optuna.dashboard import shown_trial
from tune.storage.studies import StoredStudy
from tune.study.distributions import Choice
from tune.web.access import audience_of
from tune.web.disclosure import for_guests
from tune.web.report.findings import read_findings
from tune.web.report.importances import importances

Answer = dict[str, Any]
View = Callable[..., Any]
_SHOWN_FIRST = ("outcome", "reason")  # a trial's page shows six attributes without scrolling
_TOO_LONG = ("config", "versions")  # `tune export --trial N` gives them
_PANELS: dict[str, tuple[View, int]] = {
    "contour": (plot_contour, 2),
    "rank": (plot_rank, 2),
    "slice": (plot_slice, 4),
}
_OUR_FILES = (
    b'<link rel="stylesheet" href="/assets/optuna.css"><script src="/assets/optuna.js"></script></head>'
)
# What plotly would read as a tag, an entity or a placeholder.
_MARKUP = re.compile(r"<(?=/?[a-zA-Z])|&(?=#?\w+;)|%(?=\{)")
_NUMBER = re.compile(r"[-+]?([0-9.]+([eE][-+]?[0-9]+)?|inf)")


class Mending:
    """A Bottle plugin."""

    api = 2

    def __init__(self, db: Database) -> None:
        self.db = db

    def apply(self, view: View, route: bottle.Route) -> View:
        mends: dict[str, View] = {
            "GET /dashboard<:re:(/.*)?>": _page,
            "GET /api/studies": self._list,
            "GET /api/studies/<study_id:int>": self._study,
            "GET /api/studies/<study_id:int>/param_importances": self._importances,
            "GET /api/studies/<study_id:int>/plot/<plot_type>": self._plot,
            "GET /csv/<study_id:int>": _spreadsheet,
        }
        mend = mends.get(f"{route.method} {route.rule}", _with_a_body)
        return lambda **arguments: mend(view, **arguments)

    def _ours(self, optuna_id: int) -> StoredStudy | None:
        """The study that this one mirrors, or whose confirmation it mirrors."""
        for study in studies.list_studies(self.db):
            if optuna_id == study.optuna_id or (
                optuna_id == study.confirmation_id and studies.confirmation_id(self.db, study)
            ):
                return study
        return None

    def _list(self, view: View) -> Any:
        """The page shows it backwards, so each confirmation goes just before its study."""
        answer = view()
        if _succeeded():
            ours = studies.list_studies(self.db)
            places = {study.confirmation_id: study.optuna_id - 0.5 for study in ours}
            places |= {study.optuna_id: study.optuna_id for study in ours}
            answer["study_summaries"].sort(key=lambda each: places.get(each["study_id"], each["study_id"]))
            answer["study_summaries"] = [_disclosed(each) for each in answer["study_summaries"]]
            for each in answer["study_summaries"]:
                if each["study_id"] in places:
                    del each["user_attrs"]  # or the page shows these, and not those that name the winner
                    each["tune"] = (
                        "search" if places[each["study_id"]] == each["study_id"] else "confirmation"
                    )
        return answer

    def _study(self, view: View, study_id: int) -> Any:
        answer = view(study_id=study_id)
        if not _succeeded():
            return answer
        if study := self._ours(study_id):
            self._name_the_winner(answer, study, study_id)
            for trial in (*answer["trials"], *answer["best_trials"]):
                _mend_trial(trial, study)
            answer["union_user_attrs"] = _readable(answer["union_user_attrs"])
        answer = _disclosed(answer)
        if study:
            answer["user_attrs"].insert(0, {"key": "result", "value": answer["tune"]["result"]})
        return _each_text(answer, _unmarked)

    def _name_the_winner(self, answer: Answer, study: StoredStudy, optuna_id: int) -> None:
        status = read_status(self.db, study)
        named, line = status.confirmed or status.best, winner_line(status)
        is_search = optuna_id == study.optuna_id
        answer["best_trials"] = [shown_trial(self.db, optuna_id, named.trial)] if named and is_search else []
        answer["tune"] = {"result": line, "page": f"/studies/{study.id}"}  # for optuna.js
        if is_search and study.space.tasks.named:
            answer["objective_names"] = [
                f"cost ({'negated ' * (study.space.tasks.sign > 0)}{status.measure})"
            ]

    def _importances(self, view: View, study_id: int) -> Any:
        study = self._ours(study_id)
        if study is None:
            return _each_text(view(study_id=study_id), _unmarked)
        is_search = study_id == study.optuna_id
        shares = importances(read_findings(self.db, study, read_status(self.db, study))) if is_search else {}
        rows = [
            {
                "name": _unmarked(name),
                "importance": share,
                "distribution": type(stored_distribution(study.space.distributions[name])).__name__,
            }
            for name, share in shares.items()
        ]
        return {"param_importances": [rows]}

    def _plot(self, view: View, study_id: int, plot_type: str) -> Any:
        """A figure from Optuna's own code has markup of its own, so only the study's words are changed."""
        study = self._ours(study_id)
        answer = self._few_panels(study_id, study, plot_type) or view(study_id=study_id, plot_type=plot_type)
        if study is None or not _succeeded():
            return answer
        searched = study.space.distributions
        labels = [label for each in searched.values() if isinstance(each, Choice) for label in each.options]
        words = sorted({word for word in map(str, [*searched, *labels]) if _MARKUP.search(word)}, key=len)
        if not words:
            return answer
        pattern = re.compile("|".join(map(re.escape, reversed(words))))
        return _each_text(json.loads(answer), lambda text: pattern.sub(lambda word: _unmarked(word[0]), text))

    def _few_panels(self, optuna_id: int, study: StoredStudy | None, plot_type: str) -> str | None:
        """Optuna draws a panel for each parameter or each pair. This keeps those that matter most."""
        if plot_type not in _PANELS:
            return None
        draw, most = _PANELS[plot_type]
        shown = optuna.load_study(
            study_name=self.db.optuna.get_study_name_from_id(optuna_id), storage=self.db.optuna
        )
        completed = shown.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        drawn = Counter(name for trial in completed for name in trial.params)
        if len(drawn) <= most or len(shown.directions) > 1:
            return None
        shares = importances(read_findings(self.db, study, read_status(self.db, study))) if study else {}
        varies = {name: len({trial.params.get(name) for trial in completed}) for name in drawn}
        names = sorted(drawn, key=lambda name: (-drawn[name], -shares.get(name, 0), -varies[name]))[:most]
        figure = draw(shown, params=names)
        title = f"{figure.layout.title.text}: {most} of {len(drawn)} parameters"
        return str(figure.update_layout(title=title, width=None).to_json())


def _disclosed(record: Answer) -> Answer:
    return record if audience_of(bottle.request.environ) == "owner" else for_guests(record)


def _succeeded() -> bool:
    return bool(bottle.response.status_code == HTTPStatus.OK)


def _with_a_body(view: View, **arguments: Any) -> Any:
    """The page reads every answer as JSON, so it takes an empty one for a failure."""
    answer = view(**arguments)
    if bottle.response.status_code == HTTPStatus.NO_CONTENT:
        bottle.response.status = HTTPStatus.OK.value
    return answer


def _page(view: View) -> Any:
    for header in ("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE", "HTTP_RANGE"):  # these are about its file
        bottle.request.environ.pop(header, None)
    answer = view()
    if answer.body:
        with answer.body as file:
            answer.body = file.read().replace(b"</head>", _OUR_FILES)
    del answer.headers["Content-Length"]
    answer.set_header("Cache-Control", "no-cache")
    return answer


def _spreadsheet(view: View, study_id: int) -> Any:
    answer = view(study_id=study_id)
    if not _succeeded():
        return answer
    bottle.response.content_type = "text/csv; charset=utf-8"
    csv.field_size_limit(max(len(answer), csv.field_size_limit()))
    guarded = io.StringIO()
    csv.writer(guarded).writerows(
        [cell if _NUMBER.fullmatch(cell) else inert(printable(cell)) for cell in row]
        for row in csv.reader(io.StringIO(answer, newline=""))
    )
    return guarded.getvalue()


def _readable(attributes: list[Answer]) -> list[Answer]:
    kept = (attribute for attribute in attributes if attribute["key"] not in _TOO_LONG)
    return sorted(kept, key=lambda attribute: attribute["key"] not in _SHOWN_FIRST)


def _mend_trial(trial: Answer, study: StoredStudy) -> None:
    evaluation = study.space.settings.evaluation
    trial["user_attrs"] = _readable(trial["user_attrs"])
    if {"key": "outcome", "value": "infeasible"} in trial["user_attrs"]:
        trial["constraints"] = [1]  # which the pages draw in grey
    costs = [step["value"] for step in trial["intermediate_values"] if isinstance(step["value"], float)]
    # Only completed trials have a cost, but the pages draw no curve for a trial without a value.
    if trial["state"] == "Pruned" and costs:
        trial["values"] = [
            evaluation.objective.cost_of([evaluation.objective.as_score(cost) for cost in costs])
        ]


def _unmarked(text: str) -> str:
    """The same text goes into plots and into plain elements. An unseen space keeps it text in both."""
    return _MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """But not in a note, which is Markdown, and which a page sends back, nor in a figure that its owner saved."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {
            key: item
            if key in ("note", "plotly_graph_objects", "param_external_pytyp")
            else _each_text(item, change)
            for key, item in value.items()
        }
    return value
