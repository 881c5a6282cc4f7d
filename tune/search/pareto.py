"""The geometry of several objectives. A point has one gain for each, and higher is better."""

from collections.abc import Iterable, Mapping, Sequence

from tune.core.objective import bounded

Point = tuple[float, ...]


def dominates(one: Point, other: Point) -> bool:
    return one != other and all(ours >= theirs for ours, theirs in zip(one, other, strict=True))


def undominated(points: Mapping[int, Point]) -> list[int]:
    """The keys of the front, the best in the first objective first. Of equal points, only the first is on it."""
    front: list[int] = []
    for key in sorted(points, key=points.__getitem__, reverse=True):
        if not any(
            points[member] == points[key] or dominates(points[member], points[key]) for member in front
        ):
            front.append(key)
    return front


def on_one_scale(points: Mapping[int, Point]) -> dict[int, Point]:
    """Each objective runs from 0 to 1 along the front or, where that is one value, over all the points."""
    points = {key: tuple(map(bounded, point)) for key, point in points.items()}
    of_front = zip(*(points[key] for key in undominated(points)), strict=True)
    scales = [
        (max(front), max(front) - min(front) or max(every) - min(every) or 1.0)
        for front, every in zip(of_front, zip(*points.values(), strict=True), strict=True)
    ]
    return {
        key: tuple(bounded(1 + (gain - top) / span) for gain, (top, span) in zip(point, scales, strict=True))
        for key, point in points.items()
    }


def hypervolume(points: Iterable[Point], reference: Sequence[float]) -> float:
    """The volume above `reference` that the points dominate, summed in slices along the last objective."""
    above = [point for point in points if all(gain > low for gain, low in zip(point, reference, strict=True))]
    if len(reference) == 1 or not above:
        return max((point[0] - reference[0] for point in above), default=0.0)
    above.sort(key=lambda point: point[-1], reverse=True)
    floors = [point[-1] for point in above[1:]] + [reference[-1]]
    return sum(
        (point[-1] - floor) * hypervolume((each[:-1] for each in above[:count]), reference[:-1])
        for count, (point, floor) in enumerate(zip(above, floors, strict=True), 1)
    )
