"""What a script prints or logs becomes the right curve."""

import math
from pathlib import Path

import pytest

from tune.trainers.script.curve import Curve, Diverged
from tune.trainers.script.events import EventReader
from tune.trainers.script.process import decoded
from tune.trainers.script.readings import Ambiguous, OneSource, OutputReader
from tune.trainers.script.workspace import Workspace


def readings(text, *names):
    source = OneSource(lambda name: None)
    return [list(filter(source.accepts, group)) for group in OutputReader(names).read(decoded(text.encode()))]


def points(lines, count=4, length=None, further=()):
    curve = Curve("r", further, count, length)
    emitted = [point for group in readings("\n".join(lines), "r", *further) for point in curve.add(group)]
    emitted += curve.finish()
    assert [point.number for point in emitted] == list(range(1, len(emitted) + 1))
    return emitted


def scores(values, **options):
    lines = [f"step={step} r={value}" for step, value in values.items()]
    return [point.score for point in points(lines, **options)]


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("loss=1e-3\nloss: -.5, lr: 3\nloss = 2.\r\n", "loss", [0.001, -0.5, 2]),
        ('{"loss": 1, "val": {"loss": 2}}', "val.loss", [2]),
        ("{'loss': 1.5, 'epoch': 2}", "loss", [1.5]),
        ("val_loss=1 train/loss=2 --loss=3 a.loss=4 loss_2=5 loss=6", "loss", [6]),
        ("global_step=8, episodic_return=[21.]", "episodic_return", [21]),
        ("loss=tensor(0.5, grad_fn=<Mse>)\nloss=np.float32(2.0)", "loss", [0.5, 2]),
        ("r=1,234.5\nr=1,x=2\nr: 95.5%\nr=7.", "r", [1234.5, 1, 95.5, 7]),
        ("r=1.2k\nr=0,53\nr: 12:30\nr=[1. 2.]\nr=2024-01-02\nr: information\nr=1.2.3", "r", []),
        ("\x1b[32mloss\x1b[0m=\x1b[1m3\x1b[0m", "loss", [3]),
        ("\r1/3 loss=9\r2/3 loss=8\r3/3 loss=7\r     \n\r 5%| | [1it/s]loss=1", "loss", [7, 1]),
        ("r=1 best r=5\nNew best r: 5\nr=2", "r", [1, 2]),
        ("train Loss: 1 Acc: 0.9\nval Loss: 2 Acc: 0.5", "val Acc", [0.5]),
        ("Test set: Mean reward: 4", "Mean reward", [4]),
        ("reward:  50%|#####     | 5/10\rreward: 100%|##########| 10/10\nreward: 3", "reward", [3]),
        (
            "| rollout/    |      |\n|    ep_rew_mean | 1.2e+03 |\n| ep_rew_mean | 1 | 2 |",
            "ep_rew_mean",
            [1200],
        ),
        ("validation accuracy: 0.9", "accuracy", [0.9]),
    ],
)
def test_a_value_is_found_by_its_name(text, name, values):
    assert [each.value for group in readings(text, name) for each in group] == values


@pytest.mark.parametrize(
    "text", ["train loss: 1, val loss: 2", "[train] epoch 1 loss=1\n[val] epoch 1 loss=2"]
)
def test_two_metrics_of_one_name_are_never_mixed(text):
    with pytest.raises(Ambiguous, match="'train loss' and 'val loss'"):
        readings(text, "loss")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({5: 1, 25: 3, 26: 4, 50: 6, 75: 7, 100: 8}, [2, 5, 7, 8]),
        ({10: 1, 30: 2, 60: 3, 90: 4, 104: 6}, [1, 2, 3, 5]),  # The last rollout passes the budget.
        ({40: 1, 100: 2}, [1, 1, 1, 2]),
        ({100: 3}, [3, 3, 3, 3]),
        ({10: 1, 30: 2}, [1, 2, 2, 2]),  # It ends early.
        ({25: 1, 50: 2, 75: 3, 100: 4, 150: 5, 175: 6}, [1, 2, 3, 4, 5, 6]),  # It ignores the budget.
        ({0: 1, 1: 2, 2: 9}, [1, 2, 9]),  # Its steps are epochs.
        ({1: "nan", 20: 1, 30: "nan", 40: 2, 100: 3}, [1, 2, 2, 3]),
    ],
)
def test_values_with_steps_are_averaged_over_the_budget(values, expected):
    assert scores(values, length=100) == expected


@pytest.mark.parametrize("steps", [[20, 60, 12, 90, 15, 30], [10, 90, 10, 90, 10, 90]])
def test_steps_that_count_within_an_episode_or_an_epoch_are_not_the_runs(steps):
    curve = Curve("r", [], 4, 100)
    for group in readings("\n".join(f"steps={step} r={at}" for at, step in enumerate(steps)), "r"):
        list(curve.add(group))
    list(curve.finish())
    assert [point.score for point in curve.points] == list(range(6))


def test_otherwise_each_value_is_a_point():
    assert scores({1000 * step: step for step in range(7)}) == list(range(7))
    assert [point.score for point in points(["r=3", "r=1"], length=100)] == [3, 1]


def test_a_flood_of_values_gives_a_curve_of_bounded_length():
    curve = [point.score for point in points([f"r={value}" for value in range(20_000)])]
    assert curve[:200] == list(range(200)) and len(curve) < 700 and curve[-1] > 19_800


@pytest.mark.parametrize("length", [None, 100])
@pytest.mark.parametrize(
    "values", [{1: "nan"}, {1: 1, 100: "inf"}, {1: 1, 40: "nan", 80: 1}, {90: 1, 99: "nan"}]
)
def test_a_metric_that_is_not_finite_is_divergence(values, length):
    with pytest.raises(Diverged):
        scores(values, length=length)


@pytest.mark.parametrize(
    "lines",
    [["r=1 c=10", "r=2 c=20"], ["r=1", "c=10", "r=2", "c=20"], ["c=10", "r=1", "c=20", "r=2"]],
)
def test_a_further_metric_goes_with_its_own_point(lines):
    assert [(each.score, each.metrics["c"]) for each in points(lines, further=["c"])] == [(1, 10), (2, 20)]


def test_a_further_metric_is_averaged_over_the_same_steps():
    lines = ["step=1 r=1", "step=50 r=1", "step=60 c=2", "step=70 c=4", "step=80 r=1", "step=100 r=1"]
    first, second = (each.metrics["c"] for each in points(lines, count=2, length=100, further=["c"]))
    assert math.isnan(first) and second == 3


def test_tensorboards_own_writer_is_followed_byte_by_byte():
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary import Writer
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    tensors = Writer("new")
    tensors.add_scalar("a/b", 1.5, step=300)
    tensors.close()
    simple = EventFileWriter("old")
    for step, value in enumerate([0.0, -2.5]):
        values = [
            Summary.Value(tag="a/b", simple_value=value),
            Summary.Value(tag="image", image=Summary.Image()),
        ]
        simple.add_event(Event(step=step, wall_time=1, summary=Summary(value=values)))
    simple.close()
    workspace = Workspace(Path("run").resolve(), Path.cwd(), set())
    reader, found = EventReader(workspace, ["a/b"]), []
    with (workspace.cwd / "events.out.tfevents.1").open("wb", buffering=0) as growing:
        for byte in b"".join(next(Path(name).iterdir()).read_bytes() for name in ("old", "new")):
            growing.write(bytes([byte]))
            found += reader.read(is_last=True)
    assert [(each.step, each.value) for (each,) in found] == [(0, 0), (1, -2.5), (300, 1.5)]
    assert list(reader.seen) == ["a/b"]
