"""The command that trains one config into a run folder."""

import contextlib
import importlib.util
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tune.cli.agents import evaluate, onnx, record
from tune.cli.options import AsJson, Command, Overrides
from tune.cli.output import say, show, show_json, table
from tune.errors import InputError, SpecError, TuneError, missing_extra

if TYPE_CHECKING:
    from tune.protocol.folder_plan import PlannedRun
    from tune.protocol.messages import Ended, Evaluated


def train(
    file: Annotated[
        str, typer.Argument(help="A config without distributions, such as an export, or a run folder.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. Default: the next free runs/ALGO_N.")
    ] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(
            min=0,
            max=2**31 - 1,
            metavar="N",
            help="The training seed. Repeat it to train several, each into DIR/seed_N.",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Seeds to train at once. Default: one per core.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run folder given as FILE, or as --out.")
    ] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write TensorBoard logs to DIR/tensorboard.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Train one config into a run folder."""
    if tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise missing_extra("--tensorboard", "tensorboard")
    with contextlib.ExitStack() as held:
        plans = _plan(held, file, out, seed or [], overrides or [], resume)
        endings, stopped_by = _train(plans, workers, tensorboard)
    if stopped_by and any(ended.outcome == "interrupted" for ended in endings.values()):
        _explain_stop(plans, endings, several_into=out if len(plans) > 1 else None)
        raise typer.Exit(128 + stopped_by)
    completed = [plan for plan in plans if endings[plan.folder].outcome == "completed"]
    if completed and as_json:
        results = [_result(plan) for plan in completed]
        show_json(results if len(plans) > 1 else results[0])
    elif completed:
        _show_results(completed)
    _require_success(plans, endings)


def _plan(
    held: contextlib.ExitStack,
    file: str,
    out: Path | None,
    seeds: list[int],
    overrides: list[str],
    resume: bool,
) -> list["PlannedRun"]:
    from tune.config.files.loading import load_study
    from tune.protocol import run_folder
    from tune.protocol.folder_plan import planned_run

    if len(set(seeds)) < len(seeds):
        raise InputError("--seed gives the same seed twice, which would train the same agent twice.")
    if Path(file).is_dir() and (resume or (Path(file) / run_folder.CONFIG).exists()):
        run_folder.require_run_folder(Path(file))
        out = out or (Path(file) if resume and len(seeds) < 2 else None)
        file = str(Path(file) / run_folder.CONFIG)
    if resume and out is None:
        raise InputError("--resume needs the run folder: `tune train DIR --resume`, or add --out DIR.")
    plans = []
    each: list[int | None] = [*seeds] or [None]
    for seed in each:
        study = load_study(file, overrides if seed is None else [*overrides, f"seed={seed}"])
        folder = out / f"seed_{seed}" if out and len(seeds) > 1 else out
        plans.append(held.enter_context(planned_run(study, study.space.fixed_config(), folder, resume)))
    return plans


def _train(
    plans: list["PlannedRun"], workers: int | None, tensorboard: bool
) -> tuple[dict[Path, "Ended"], int | None]:
    """How each run ended, and the signal that stopped them, if one did."""
    from tune.cli.train_progress import following_runs
    from tune.machine import loading_libraries, usable_cores
    from tune.protocol.folder_plan import CURVE
    from tune.protocol.messages import Ended
    from tune.protocol.run_folder import read_summary, write_atomically

    with loading_libraries():
        from tune.training.process.parallel_runs import ParallelRuns

    unfinished = [plan for plan in plans if not read_summary(plan.folder).get("finished")]
    for plan in plans:
        if plan not in unfinished:
            say(f"{plan.folder} has already finished.")
    with following_runs(unfinished) as follow:
        runs = ParallelRuns(unfinished, workers or usable_cores(), tensorboard, follow)
        endings = runs.run()
    for plan in unfinished:
        endings.setdefault(plan.folder, Ended("interrupted"))
        if evaluations := _evaluations(plan):
            from tune.training.curve_picture import learning_curve

            write_atomically(plan.folder / CURVE, learning_curve(plan.config, evaluations))
    return {plan.folder: Ended("completed") for plan in plans} | endings, runs.stopped_by


def _evaluations(plan: "PlannedRun") -> list["Evaluated"]:
    from tune.protocol.messages import Evaluated
    from tune.protocol.run_folder import read_summary

    return [Evaluated(**row) for row in read_summary(plan.folder).get("evaluations", [])]


def _result(plan: "PlannedRun") -> dict[str, Any]:
    from tune.config.files.loading import load_study
    from tune.config.scores import cost_of
    from tune.protocol.run_folder import CONFIG, read_summary

    evaluations = _evaluations(plan)
    rewards = [evaluation.reward for evaluation in evaluations]
    return {
        "rewards": rewards,
        "cost": cost_of(rewards, plan.config.evaluation),
        "timesteps": evaluations[-1].timesteps,
        "engine": load_study(plan.folder / CONFIG).space.fixed_config().engine,
        "train_cpu_seconds": read_summary(plan.folder)["train_cpu_seconds"],
        "out": str(plan.folder),
    }


def _show_results(plans: list["PlannedRun"]) -> None:
    from tune.config.scores import as_reward

    settings = plans[0].config.evaluation
    rows = []
    for plan in plans:
        result = _result(plan)
        score, cost = f"{as_reward(result['cost'], settings):.6g}", f"{result['cost']:.6g}"
        rows.append([plan.folder, plan.config.seed, f"{result['timesteps']:,}", score, cost])
    show(table(["run", "seed", "steps", f"{settings.score} {settings.metric.name}", "cost"], rows))
    folders = [shlex.quote(str(plan.folder)) for plan in plans]
    say(f"\nNext:\n  tune evaluate {' '.join(folders)}\n  tune record {folders[0]}")


def _explain_stop(plans: list["PlannedRun"], endings: dict[Path, "Ended"], several_into: Path | None) -> None:
    from tune.protocol.folder_plan import CHECKPOINT, resume_command

    for plan in plans:
        ended = endings[plan.folder]
        if ended.outcome != "interrupted":
            say(f"{plan.folder}: {ended.reason or ended.outcome}")
        elif (plan.folder / CHECKPOINT).is_file():
            say(f"Stopped. Go on from the last checkpoint with: {resume_command(plan.folder)}")
        else:
            say(f"Stopped before {plan.folder} had a checkpoint.")
    if several_into:
        say("To go on with every seed, repeat this command with --resume.")


def _require_success(plans: list["PlannedRun"], endings: dict[Path, "Ended"]) -> None:
    from tune.protocol.folder_plan import resume_command
    from tune.protocol.run_folder import BEST_MODEL

    failures = []
    for plan in plans:
        ended = endings[plan.folder]
        if ended.fault_path is not None:
            with plan.study.places.locating():
                raise SpecError(ended.fault_path, ended.reason or "")
        if ended.outcome == "interrupted":
            failures.append(f"{plan.folder} was stopped. Go on with: {resume_command(plan.folder)}")
        elif ended.outcome != "completed":
            kept = " Its best agent so far is saved." if (plan.folder / BEST_MODEL).is_file() else ""
            failures.append(f"{plan.folder}: {(ended.reason or '').removesuffix('.')}.{kept}")
    if failures:
        raise TuneError("\n".join(failures))


COMMANDS: list[Command] = [train, evaluate, record, onnx]
