"""A validated study file: its settings, and the space from which configs are drawn."""

import contextlib
import itertools
from collections import Counter
from functools import cached_property
from typing import Any

from tune.core.errors import InputError, KeyPath, SpecError, nearest
from tune.core.validation import validated
from tune.study import sweeps
from tune.study.distributions import (
    Choice,
    Distribution,
    Picker,
    distributions_in,
    draw_tree,
    parse_tree,
)
from tune.study.merging import merge_documents, merge_values
from tune.study.region import Params, Region
from tune.study.schema import FORMAT_VERSION, STUDY_KEYS, Config, Evaluation, RunBudget, Settings
from tune.study.tasks import TaskName, read_tasks
from tune.trainers.sb3 import sb2
from tune.trainers.sb3.baseline import holds, searched_values
from tune.trainers.sb3.catalogue import ALGORITHMS, canonical_name
from tune.trainers.sb3.resolved import SEARCHABLE, as_document, build_config, evaluation_env_of, to_document

MAX_PROBES = 500
MAX_VARIANTS = 4


class SearchSpace:
    def __init__(self, document: dict[str, Any]) -> None:
        _check_top_level(document)
        self.document = document
        self.settings = validated(Settings, _only(document, Settings))
        self._trees = {
            key: parse_tree(document[key], (key,), () if key == "params" else (key,))
            for key in (*SEARCHABLE, "holdout_env")
            if key in document
        }
        for key in ("holdout_env", "stages"):
            for distribution in distributions_in(parse_tree(document.get(key), (key,), (key,))):
                raise SpecError((key,), f"{distribution.name} cannot be searched.")
        for key in ("test_env", "holdout_env"):
            _refuse_literal_null(document.get(key), (key,))
        self.tasks = read_tasks(document.get("tasks"), self.settings)
        self.algorithms = algorithms_named(document["algo"])
        if all(algo in ALGORITHMS for algo in self.algorithms):
            for key in ("params", "params_by_algo"):
                sweeps.refuse_sweep_values(document.get(key), (key,))
        self._params_by_algo = self._parse_params_by_algo(document.get("params_by_algo", {}))

    def _parse_params_by_algo(self, section: Any) -> dict[str, Any]:
        if not isinstance(section, dict):
            raise SpecError(("params_by_algo",), "must map each algorithm's name to its params.")
        shared = self._trees.pop("params", {})
        trees = dict.fromkeys(self.algorithms, shared)
        for written, params in section.items():
            path = ("params_by_algo", written)
            try:
                algo = canonical_name(written)
            except SpecError as error:
                raise SpecError(path, error.problem) from error
            if algo in trees and params is not None:
                trees[algo] = merge_values(shared, parse_tree(params, path, (algo,)))
        return trees

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Every searched value, by the name that Optuna records."""
        return {found.name: found for found in distributions_in([self._trees, self._params_by_algo])}

    @property
    def objective_name(self) -> str:
        """What the dashboard calls the cost."""
        evaluation = self.settings.evaluation
        negated = "negated " if evaluation.metric.sign > 0 else ""
        return f"cost ({negated}{evaluation.score} {evaluation.metric.name})"

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """Each task's."""
        own = self.settings.evaluation
        return [
            own.model_copy(update={"scenarios": task.evaluation.scenarios or own.scenarios})
            for task in self.tasks.by_name.values()
        ]

    @cached_property
    def region(self) -> Region:
        return Region(self)

    def draw(self, pick: Picker) -> Params:
        """Optuna's parameters: a value for each distribution that the choices lead to. `require` is not applied."""
        params: Params = {}

        def recorded(found: Distribution) -> Any:
            params[found.name] = pick(found)
            return params[found.name]

        self._drawn(recorded)
        return params

    def _drawn(self, pick: Picker) -> dict[str, Any]:
        values = _only(self.document, Config) | draw_tree(self._trees, pick)
        return values | {"params": draw_tree(self._params_by_algo[canonical_name(values["algo"])], pick)}

    def values_of(self, params: Params) -> dict[str, Any]:
        """The plain values that these parameters give, before any task's changes."""
        budget = self.settings.budget.model_dump(include=set(RunBudget.model_fields), exclude_none=True)
        return self._drawn(lambda found: params[found.name]) | {"budget": budget}

    def config_of(self, params: Params, task: TaskName, seed: int | None = None) -> Config:
        values = self.values_of(params) | ({} if seed is None else {"seed": seed})
        with self.tasks.blaming(task):
            return build_config(self.tasks.by_name[task].applied_to(values))

    def document_of(
        self, params: Params, seed: int, begun: dict[TaskName, dict[str, Any] | None]
    ) -> dict[str, Any]:
        """A study file that keeps the tasks and searches nothing. Each task's run resolves it as the trial's did.

        `begun` holds the configs of the trial's runs, which say how many steps `train_seconds` came to.
        """
        own = as_document(self.values_of(params) | {"format": FORMAT_VERSION, "seed": seed})
        own |= {"tasks": self.document["tasks"], "aggregate": self.tasks.aggregate}
        if not self.settings.budget.train_seconds:
            return own
        steps = {task: config["budget"].get("timesteps") for task, config in begun.items() if config}
        timed = {task: {"budget": {"timesteps": count}} for task, count in steps.items() if count}
        unused = "train_seconds" if len(timed) == len(self.tasks.names) else "timesteps"
        return merge_documents(own, {"tasks": timed, "budget": {unused: None}})

    @cached_property
    def corners(self) -> list[Params]:
        """A few draws that between them hold every choice and both ends of every range."""
        visits: Counter[str] = Counter()

        def pick_in_turn(distribution: Distribution) -> Any:
            samples = distribution.samples()
            visits[distribution.name] += 1
            return samples[(visits[distribution.name] - 1) % len(samples)]

        drawn = [self.draw(pick_in_turn)]
        while len(drawn) < MAX_PROBES and any(
            count < len(self.distributions[name].samples()) for name, count in visits.items()
        ):
            drawn.append(self.draw(pick_in_turn))
        return drawn

    @cached_property
    def _allowed_corners(self) -> list[Params]:
        return [self.region.mended(params, seed) for seed, params in enumerate(self.corners)]

    def probes(self, task: TaskName = None) -> list[Config]:
        """The corners' configs, moved inwards where `require` says so. By default they are the first task's."""
        return [self.config_of(params, task or self.tasks.names[0]) for params in self._allowed_corners]

    def probes_by_algo(self, task: TaskName) -> list[Config]:
        """One of those for each algorithm, which is enough to try what a task changes."""
        firsts = {params.get("algo"): params for params in reversed(self._allowed_corners)}
        return [self.config_of(params, task) for params in reversed(firsts.values())]

    def warnings(self) -> list[str]:
        obsolete = {
            name
            for values in map(self.values_of, self.corners)
            if canonical_name(values["algo"]) in ("ppo2", "acktr")
            for name in sb2.obsolete_arguments(values["params"])
        }
        found = [f"{name} no longer means anything and is ignored." for name in sorted(obsolete)]
        return (
            found
            if self.distributions
            else [*found, "nothing is searched, so trials differ only in their seed."]
        )

    def validate(self) -> None:
        self.region.validate()
        by_task = {task: self.probes_by_algo(task) for task in self.tasks.names}
        for config in itertools.chain(self.probes(), *by_task.values()):
            self.baseline_for(config)
        self.tasks.require_one_scale(
            {task: evaluation_env_of(configs[0]).id for task, configs in by_task.items()}
        )
        for index, queued in enumerate(self.settings.enqueue):
            for name, value in queued.items():
                path = ("enqueue", index, name)
                if name not in self.distributions:
                    raise SpecError(path, f"not a searched parameter. {nearest(name, self.distributions)}")
                if not self.distributions[name].holds(value):
                    raise SpecError(path, f"{value!r} is outside {self.distributions[name].describe()}.")
            if self.region.rules and next(self.region.draws(0, self.completed(queued)), None) is None:
                raise SpecError(("enqueue", index), "no draw with these values meets `require`.")

    def completed(self, queued: dict[str, Any]) -> dict[str, Any]:
        """A queued value such as `ppo.n_epochs` implies the choices that lead to it."""
        implied = {}
        for choice in (found for found in self.distributions.values() if isinstance(found, Choice)):
            for label, option in choice.options.items():
                below = self._params_by_algo[canonical_name(option)] if choice.name == "algo" else option
                prefix = f"{canonical_name(option)}." if choice.name == "algo" else ""
                if any(
                    found.name in queued and found.name.startswith(prefix)
                    for found in distributions_in(below)
                ):
                    implied[choice.name] = label
        return implied | queued

    def fixed_config(self) -> Config:
        """The one config of a file that searches nothing and has no tasks."""
        if self.tasks.named:
            raise InputError("This file has tasks, so it is not one config. Export one of them with --task.")
        return self.fixed_configs()[None]

    def fixed_configs(self) -> dict[TaskName, Config]:
        """Each task's, in a file that searches nothing."""
        if self.distributions:
            raise InputError(
                f"This file still searches {', '.join(list(self.distributions)[:4])}, so it is not one config. "
                "Search it with `tune start`, or train an export. For the library's defaults, write `params: {}`."
            )
        return {task: self.config_of({}, task) for task in self.tasks.names}

    def baseline_for(self, winner: Config, task: TaskName = None) -> Config | None:
        """The config that the winner is compared with: the same task, other hyperparameters."""
        baseline = self.settings.confirm and self.settings.confirm.baseline
        if not baseline:
            return None
        algo = canonical_name(baseline.algo or winner.algo)
        params = self._params_by_algo.get(algo)
        searches_policy = isinstance(params, dict) and any(distributions_in(params.get("policy")))
        same_policy = algo == winner.algo and "policy" in winner.params and not searches_policy
        default_params = {"policy": winner.params["policy"]} if same_policy else {}
        document = to_document(winner)
        document |= {
            "algo": algo,
            "params": default_params if baseline.params is None else baseline.params,
            "env": merge_values(document["env"], baseline.env),
            "engine": "sb3" if self.document.get("engine") == "sb3" else "auto",
        }
        own = self.tasks.by_name[task or self.tasks.names[0]]
        if self.settings.budget.train_seconds and not own.budget.timesteps:
            document["budget"]["train_seconds"] = self.settings.budget.train_seconds  # it has its own pace
        try:
            return read_config(document)
        except InputError as error:
            raise SpecError(("confirm", "baseline"), str(error)) from error

    def searched_places(self, algo: str) -> dict[KeyPath, str]:
        """The names of the searched values, by their place in a config of this algorithm."""
        trees = self._trees | {"params": self._params_by_algo[canonical_name(algo)]}
        return dict(searched_values(trees, ()))

    def untuned_in_baseline(self, task: TaskName) -> dict[KeyPath, str]:
        """The names of the searched values outside `params`, by their place, unless the task or baseline sets them."""
        baseline = self.settings.confirm and self.settings.confirm.baseline
        fixed = [self.tasks.by_name[task].model_dump(exclude_unset=True), {"env": baseline and baseline.env}]
        return {
            path: name
            for key in ("env", "test_env", "callbacks")
            for path, name in searched_values(self._trees.get(key), (key,))
            if not any(holds(values, path) for values in fixed)
        }

    def env_variants(self, config: Config, task: TaskName) -> dict[str, list[Config]]:
        """For each searched value of the env, a few configs that differ in it alone, near this one."""
        draws = itertools.chain(self._allowed_corners, itertools.islice(self.region.draws(0, {}), MAX_PROBES))
        working = next((params for params in draws if self.config_of(params, task) == config), {})
        variants: dict[str, list[Config]] = {}
        for found in distributions_in([self._trees.get("env"), self._trees.get("test_env")]):
            for value in [working.get(found.name, found.samples()[0]), *found.samples()[:MAX_VARIANTS]]:
                fixed = working | self.completed({found.name: value})
                with contextlib.suppress(InputError):
                    params = self.draw(lambda each: fixed.get(each.name, each.samples()[0]))  # noqa: B023
                    variant = self.config_of(params, task)
                    if variant not in variants.setdefault(found.name, []):
                        variants[found.name].append(variant)
        return variants


def read_config(document: dict[str, Any]) -> Config:
    """The inverse of `to_document`."""
    return SearchSpace(document).fixed_config()


def algorithms_named(algo: Any) -> list[str]:
    tree = parse_tree(algo, ("algo",), ("algo",))
    return [canonical_name(name) for name in (tree.options.values() if isinstance(tree, Choice) else [algo])]


def _refuse_literal_null(overlay: Any, path: KeyPath) -> None:
    if overlay == {"value": None}:
        raise SpecError(path, "null always deletes here, which gives the env's default. Pass another value.")
    for key, value in overlay.items() if isinstance(overlay, dict) else ():
        _refuse_literal_null(value, (*path, key))


def _only(document: dict[str, Any], model: type[Config | Settings]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key in model.model_fields}


def _check_top_level(document: dict[str, Any]) -> None:
    version = document.get("format", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SpecError(
            ("format",), f"{version} is newer than this tune reads ({FORMAT_VERSION}). Upgrade it."
        )
    sweeps.refuse_sweep_file(document)
    for key in document:
        if key not in STUDY_KEYS:
            raise SpecError((key,), f"unknown key. {nearest(key, STUDY_KEYS)}")
    for key, example in (("algo", "ppo"), ("env", "CartPole-v1")):
        if key not in document and not (key == "env" and "tasks" in document):
            raise SpecError((key,), f"this key is required, for example `{key}: {example}`.")
