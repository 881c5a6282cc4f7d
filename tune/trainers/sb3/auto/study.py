"""Write out a study that says `algo: auto`, as an ordinary one with the user's own keys on top."""

import dataclasses
import logging
import math
from pathlib import Path
from typing import Any

from tune.core.config import NOMINAL_LONGEST_SHARE, TRAINING_SHARE
from tune.core.errors import SpecError
from tune.core.text import duration
from tune.core.trainer import Document, TryOut
from tune.study.distributions import is_distribution
from tune.study.merging import merge_documents, without
from tune.study.space import SearchSpace
from tune.trainers.sb3.auto import sizing, spaces
from tune.trainers.sb3.auto.facts import EnvFacts, LookJob, of_all_tasks
from tune.trainers.sb3.auto.starters import starters_for
from tune.trainers.sb3.catalogue import ANY_ENV, AUTO, find_algorithm
from tune.trainers.sb3.config import of_an_env
from tune.trainers.sb3.sections import algorithms_named
from tune.trainers.sb3.zoo.library_defaults import library_defaults

log = logging.getLogger("tune")
DEFAULT_MINUTES = 3
HOLDOUT = 4  # An even number keeps two or four workers busy to the end.
LOOK_SECONDS, SECONDS_TO_BUILD = 1.5, 300.0
SLOW_BUILD_SECONDS = 0.25  # An env that takes longer to build gets no parallel copies.
SECONDS_WITHOUT_DEADLINE = 20.0  # Each run then trains for this long.
START_SECONDS = 10.0  # The check and the workers take about so long before the first trial.
FEWEST_RUNS_IN_TURN = 3  # There must be time for a trial and then a holdout run, with some to spare.
COMFORTABLE_RUNS_IN_TURN = 12


def default_layer(document: Document) -> Document:
    budget = document.get("budget")
    has_limit = isinstance(budget, dict) and budget.keys() & {"trials", "hours", "total_hours"}
    limit = {} if has_limit else {"budget": {"total_hours": DEFAULT_MINUTES / 60}}
    return {"algo": AUTO, "confirm": {"holdout": HOLDOUT}} | limit


def lacks_length(space: SearchSpace) -> bool:
    """Then its deadline is to choose the length of its runs."""
    budget = space.settings.budget
    return bool(budget.total_hours) and not budget.model_fields_set & {"timesteps", "train_seconds"}


def look_at(space: SearchSpace, workdir: Path, try_out: TryOut) -> EnvFacts:
    found = []
    for task in space.tasks.names:
        plain: Document = {"algo": ANY_ENV, "params": {}, "callbacks": [], "save_as": None}
        config = of_an_env(space.probes(task)[0]).model_copy(update=plain)
        seconds = LOOK_SECONDS / math.sqrt(len(space.tasks.names))
        ended = try_out(LookJob(config, workdir, seconds), SECONDS_TO_BUILD, lambda message: None)
        with space.tasks.blaming(task):
            if ended.outcome != "completed":
                log.debug("%s", ended.traceback)
                at_fault = "" if ended.fault_path else "The study fails in its first steps: "
                raise SpecError(ended.fault_path or (), f"{at_fault}{ended.reason}")
        found.append(ended.result)
    facts = of_all_tasks(found)
    log.info("The env has %s.", facts.describe())
    return facts


def written_out(space: SearchSpace, facts: EnvFacts) -> Document:
    document, is_auto = space.document, space.document["algo"] == AUTO
    lengths = _lengths(space, facts) if is_auto or lacks_length(space) else {}
    space = SearchSpace(merge_documents(lengths, _with_algorithms(space, facts) if is_auto else document))
    if space.settings.budget.grows:
        _require_time(space, facts)
    if is_auto or document.get("enqueue") == AUTO:
        return space.document | {"enqueue": [*space.settings.enqueue, *_starters(space, facts)]}
    return space.document


def _with_algorithms(space: SearchSpace, facts: EnvFacts) -> Document:
    if space.document.get("init_from"):
        raise SpecError(("init_from",), "name that agent's algorithm too, as in `algo: ppo`.")
    own = {key: value for key, value in space.document.items() if key != "algo"}
    own_params, own_envs = own.get("params") or {}, own.get("env", {}).get("n_envs")
    is_alone = facts.one_instance or facts.build_seconds > SLOW_BUILD_SECONDS
    n_envs = own_envs if isinstance(own_envs, int) else 1 if is_alone else None
    by_algo = {
        algo: spaces.space_of(algo, facts, n_envs or find_algorithm(algo).n_envs)
        for algo in spaces.algorithms_for(facts)
    }
    by_algo = _taking(own_params, by_algo, spaces.shared_space(facts))
    layer = {
        "algo": {"choice": list(by_algo)},
        "env": spaces.env_space(facts) | ({"n_envs": 1} if is_alone else {}),
        "params": spaces.shared_space(facts),
        "params_by_algo": {algo: without(params, own_params) for algo, params in by_algo.items()},
    }
    return merge_documents(layer, own)


def _taking(own: Document, by_algo: dict[str, Document], shared: Document) -> dict[str, Document]:
    """A parameter that only some algorithms have is the user's choice of those."""
    for name in [] if is_distribution(own) else own.keys() - {*shared, "policy_kwargs"}:
        # To on-policy algorithms `n_steps` is the rollout, and few users mean n-step returns by it.
        candidates = spaces.ON_POLICY if name == "n_steps" else by_algo
        able = {
            algo: params
            for algo, params in by_algo.items()
            if algo in candidates and (name in params or name in library_defaults(algo))
        }
        if not able:
            problem = f"say which algorithm it is for, as in `algo: {next(iter(by_algo))}`."
            raise SpecError(("params", name), f"`algo: auto` does not search this, so {problem}")
        by_algo = able
    return by_algo


def _lengths(space: SearchSpace, facts: EnvFacts) -> Document:
    budget, evaluation = space.settings.budget, space.settings.evaluation
    count, episodes = (
        getattr(evaluation, key) if key in evaluation.model_fields_set else None
        for key in ("count", "episodes")
    )
    episodes = len(evaluation.scenarios) or episodes
    shortest = sizing.shortest_run(facts, (count or sizing.COUNTS[-1]) * (episodes or 1))
    lengths: dict[str, Any] = {}
    if budget.train_seconds:
        seconds = budget.train_seconds
    elif "timesteps" in budget.model_fields_set:
        seconds = budget.timesteps * (facts.step_seconds + sizing.LEARNING_SECONDS[facts.images])
    elif budget.total_hours:
        total = 3600 * budget.total_hours / space.tasks.runs_per_trial
        seconds = max(NOMINAL_LONGEST_SHARE * total, shortest)
        lengths = {"train_seconds": shortest, "grow": ["train_seconds", *([] if episodes else ["episodes"])]}
    else:
        seconds = lengths["train_seconds"] = max(SECONDS_WITHOUT_DEADLINE, 4 * shortest)
    tests = dataclasses.asdict(sizing.tests_within(facts, seconds, count, episodes))
    return {"budget": lengths, "evaluation": tests}


def _require_time(space: SearchSpace, facts: EnvFacts) -> None:
    budget = space.settings.budget
    run_seconds = (budget.train_seconds or 0) / TRAINING_SHARE + 2 * facts.build_seconds
    total = 3600 * (budget.total_hours or 0)
    least, enough = (
        START_SECONDS + runs * run_seconds * space.tasks.runs_per_trial
        for runs in (FEWEST_RUNS_IN_TURN, COMFORTABLE_RUNS_IN_TURN)
    )
    needs = f"A run needs about {duration(run_seconds)} to show anything on this env"
    search = f"a search takes {duration(enough)} or more"
    if total < least:
        cure = f"One config and its score on new seeds take {duration(least)}, and {search}"
        raise SpecError(("budget", "total_hours"), f"this is too little time. {needs}. {cure}.")
    if total < enough:
        log.warning("Warning: few configs will be tried. %s, and %s.", needs, search)


def _starters(space: SearchSpace, facts: EnvFacts) -> list[Document]:
    """Each keeps the values that the study searches, under the names that they have there."""
    own_envs = space.document.get("env", {}).get("n_envs")
    n_envs = own_envs if isinstance(own_envs, int) else find_algorithm(ANY_ENV).n_envs
    algorithms = algorithms_named(space.document["algo"])
    starters = [each for each in starters_for(facts, n_envs) if each["algo"] in algorithms]
    queue = []
    for starter in starters:
        names = {name: (f"{starter['algo']}.{name}", name) for name in starter}
        queued = {
            full: starter[name]
            for name in starter
            for full in names[name]
            if full in space.distributions and space.distributions[full].holds(starter[name])
        }
        if queued not in queue and next(space.region.draws(0, queued), None):
            queue.append(queued)
    return queue
