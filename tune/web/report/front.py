"""The figures of a study with several objectives: one for each pair of them."""

import itertools

from tune.core.text import number
from tune.results.front import Member
from tune.web.report import plotting
from tune.web.report.figures import MAX_POINTS, star
from tune.web.report.findings import Findings
from tune.web.report.plotting import Figure, Point, as_text, dots, figure, score_axis, thinned


def figures(findings: Findings, searched: dict[int, dict[str, float]]) -> dict[str, Figure]:
    """They are by their titles. `searched` holds each completed trial's scores in the search."""
    pairs = itertools.combinations(findings.status.objectives, 2) if findings.status.front else ()
    return {f"{up} against {along}": _figure(findings, searched, along, up) for up, along in pairs}


def _figure(findings: Findings, searched: dict[int, dict[str, float]], along: str, up: str) -> Figure:
    status = findings.status

    def point(trial: int, scores: dict[str, float]) -> Point:
        values = ", ".join(f"{as_text(name)} {number(score)}" for name, score in scores.items())
        return scores[along], scores[up], f"trial {trial}: {values}"

    def bars(name: str) -> dict[str, object]:
        def reach(member: Member, end: int) -> float:
            interval = member.intervals[name]
            return abs(interval[end] - member.scores[name]) if interval else 0.0

        below, above = ([reach(member, end) for member in status.front] for end in (0, 1))
        return {"array": above, "arrayminus": below, "color": plotting.COMPLETED, "thickness": 1, "width": 0}

    members = {member.trial: point(member.trial, member.scores) for member in status.front}
    name = "the front, on new seeds" if status.front[0].seeds else "the front so far"
    winner = findings.winner.number if findings.winner else None
    traces = [
        dots(
            "in the search",
            [point(*each) for each in thinned([*searched.items()], MAX_POINTS)],
            plotting.MUTED,
        ),
        dots(name, [*members.values()], plotting.COMPLETED, size=11, opacity=1)
        | {"error_x": bars(along), "error_y": bars(up)},
        star(findings, [members[winner]] if winner in members else []),
    ]
    x, y = (
        score_axis(
            f"{each}, {'more' if status.objectives[each] == 'maximize' else 'less'} is better", traces, side
        )
        for each, side in ((along, "x"), (up, "y"))
    )
    return figure(traces, x, y, 360)
