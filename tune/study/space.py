"""A validated study file: its settings, and the space from which configs are drawn."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tune.core.config import FORMAT_VERSION, Config, EvaluationSettings, RunBudget
from tune.core.errors import InputError, KeyPath, SpecError, nearest
from tune.core.trainer import Trainer, trainer_for, trainers
from tune.core.validation import validated
from tune.study.distributions import Choice, Distribution, Picker, distributions_in, draw_tree, parse_tree
from tune.study.formats import upgraded
from tune.study.merging import as_document, merge_documents
from tune.study.places import leaves, searched_values
from tune.study.region import Params, Region
from tune.study.rules import Rule, read_rules
from tune.study.schema import Settings
from tune.study.tasks import TaskName, read_tasks

MAX_PROBES = 500
_LOADING_KEYS = ("extends", "workdir")


class SearchSpace:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document = upgraded(document)
        kind = _trainer_of(document)
        self.settings = validated(Settings, _only(document, Settings))
        self.objective = self.settings.evaluation.objective
        self.tasks = read_tasks(document.get("tasks"), self.settings, kind.task_keys)
        self.trainer = kind(self)
        self.trees = self.trainer.trees(
            {
                key: parse_tree(document[key], (key,), () if key == "params" else (key,))
                for key in kind.searchable
                if key in document
            }
        )

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Every searched value, by the name that Optuna records."""
        by_name: dict[str, Distribution] = {}
        for found in distributions_in(self.trees):
            by_name.setdefault(found.name, found)
        return by_name

    @property
    def objective_name(self) -> str:
        """What the dashboard calls the cost."""
        evaluation = self.settings.evaluation
        negated = "negated " if evaluation.metric.sign > 0 else ""
        return f"cost ({negated}{evaluation.score} {evaluation.metric.name})"

    @cached_property
    def evaluations(self) -> list[EvaluationSettings]:
        """Each task's."""
        own = self.settings.evaluation
        return [
            own.model_copy(update={"scenarios": task.evaluation.scenarios or own.scenarios})
            for task in self.tasks.by_name.values()
        ]

    @cached_property
    def region(self) -> Region:
        written = [self.document, *(task.model_dump() for task in self.tasks.by_name.values())]
        params = (each["params"] for each in written if isinstance(each.get("params"), dict))
        fixed = (name for each in params for name, _ in leaves(each, ""))
        known = [*self.distributions, *(name.removesuffix(".value") for name in fixed)]
        rules = read_rules(self.document.get("require"), known)
        return Region(rules, self.distributions, self.draw, self._fixed_values(rules) if rules else [])

    def _fixed_values(self, rules: list[Rule]) -> Iterator[Params]:
        """For each task, the values of the rules' names that are not searched, or that the task sets."""
        names = {name for rule in rules for name in rule.names}
        unsearched = names - self.distributions.keys()
        drawn = [self.values_of(params) for params in self.corners] if unsearched else []
        for task in self.tasks.by_name.values():
            named = [self.named_values(task.applied_to(values)) for values in drawn]
            fixed = {
                name: named[0][name]
                for name in unsearched
                if all(name in each and each[name] == named[0][name] for each in named)
            }
            for rule in rules:
                for name in (name for name in rule.names if name in unsearched and name not in fixed):
                    hint = nearest(name, {*self.distributions, *named[0]})
                    raise SpecError(rule.path, f"{name} is neither searched nor fixed in the study. {hint}")
            own = _named(task.model_dump(exclude_unset=True))
            yield fixed | {name: value for name, value in own.items() if name in names and value is not None}

    def named_values(self, values: dict[str, Any]) -> Params:
        """A config's plain values, named as they would be if they were searched."""
        sections = {key: values[key] for key in (*self.trainer.searchable, "budget") if key in values}
        return self.trainer.implied_values(values) | _named(sections)

    def draw(self, pick: Picker) -> Params:
        """A value for each distribution that the choices lead to. `require` is not applied."""
        params: Params = {}

        def recorded(found: Distribution) -> Any:
            if found.name not in params:  # One choice may decide several sections.
                params[found.name] = pick(found)
            return params[found.name]

        draw_tree(self.trees, recorded)
        return params

    def values_of(self, params: Params) -> dict[str, Any]:
        """The plain values that these parameters give, before any task's changes."""
        budget = self.settings.budget.model_dump(
            include=set(RunBudget.model_fields),
            exclude_none=True,
            exclude_unset=not self.trainer.fixed_length,
        )
        drawn = draw_tree(self.trees, lambda found: params[found.name])
        return {"params": {}} | _only(self.document, self.trainer.config_type) | drawn | {"budget": budget}

    def config_of(self, params: Params, task: TaskName, seed: int | None = None) -> Config:
        values = self.values_of(params) | ({} if seed is None else {"seed": seed})
        with self.tasks.blaming(task):
            return self.trainer.build(self.tasks.by_name[task].applied_to(values))

    def document_of(
        self, params: Params, seed: int, begun: Mapping[TaskName, dict[str, Any] | None]
    ) -> dict[str, Any]:
        """A study file that keeps the tasks and searches nothing. Each task's run resolves it as the trial's did.

        `begun` holds the configs of the trial's runs, which say how many steps `train_seconds` came to.
        """
        own = as_document(
            self.values_of(params) | {"format": FORMAT_VERSION, "seed": seed},
            self.trainer.config_type.trainer,
        )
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
    def allowed_corners(self) -> list[Params]:
        return [self.region.mended(params, seed) for seed, params in enumerate(self.corners)]

    def probes(self, task: TaskName = None) -> list[Config]:
        """The corners' configs, moved inwards where `require` says so. By default they are the first task's."""
        return [self.config_of(params, task or self.tasks.names[0]) for params in self.allowed_corners]

    @cached_property
    def _corners_by_method(self) -> dict[str, Params]:
        by_method: dict[str, Params] = {}
        for params, config in zip(self.allowed_corners, self.probes(), strict=True):
            by_method.setdefault(config.method, params)
        return by_method

    def probes_by_method(self, task: TaskName) -> list[Config]:
        """One of those for each method, which is enough to try what a task changes."""
        return [self.config_of(params, task) for params in self._corners_by_method.values()]

    def validate(self) -> None:
        self.region.validate()
        by_task = {task: self.probes_by_method(task) for task in self.tasks.names}
        for config in itertools.chain(self.probes(), *by_task.values()):
            self.baseline_for(config)
        self.tasks.require_one_scale({task: configs[0].problem for task, configs in by_task.items()})
        for index, queued in enumerate([] if self.trainer.is_outline else self.settings.enqueue):
            for name, value in queued.items():
                path = ("enqueue", index, name)
                if name not in self.distributions:
                    raise SpecError(path, f"not a searched parameter. {nearest(name, self.distributions)}")
                if not self.distributions[name].holds(value):
                    raise SpecError(path, f"{value!r} is outside {self.distributions[name].describe()}.")
            if self.region.rules and next(self.region.draws(0, self.completed(queued)), None) is None:
                raise SpecError(("enqueue", index), "no draw with these values meets `require`.")

    def completed(self, queued: Params) -> Params:
        """A queued value implies the choice that leads to it, if only one option does."""
        implied = {}
        for choice in (found for found in distributions_in(self.trees) if isinstance(found, Choice)):
            below = {
                label: {each.name for each in distributions_in(tree)}
                for label, tree in choice.options.items()
            }
            for name in queued:
                if len(labels := [label for label in below if name in below[label]]) == 1:
                    implied[choice.name] = labels[0]
        return implied | queued

    def baseline_for(self, winner: Config, task: TaskName = None) -> Config | None:
        """The config that the winner is compared with: the same task, other hyperparameters."""
        if not (self.settings.confirm and self.settings.confirm.baseline):
            return None
        try:
            return self.trainer.baseline(winner, task or self.tasks.names[0])
        except InputError as error:
            raise SpecError(("confirm", "baseline"), str(error)) from error

    def searched_places(self, params: Params) -> dict[KeyPath, str]:
        """The names of the searched values, by their place in the config of this draw."""
        own = self.trees.get("params")
        own = own.options[params[own.name]] if isinstance(own, Choice) else own
        return dict(searched_values(self.trees | {"params": own}, ()))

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


def read_config(document: dict[str, Any]) -> Config:
    """The inverse of `Config.to_document`."""
    return SearchSpace(document).fixed_config()


def _named(sections: dict[str, Any]) -> Params:
    others = {key: value for key, value in sections.items() if key != "params"}
    return dict(leaves(others, "")) | dict(leaves(sections.get("params") or {}, ""))


def _only(document: dict[str, Any], model: type[Config | Settings]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key in model.model_fields}


def _keys_of(kind: type[Trainer[Any]]) -> set[str]:
    return {*kind.config_type.model_fields, *kind.further_keys, *Settings.model_fields, "tasks", "require"}


def _trainer_of(document: dict[str, Any]) -> type[Trainer[Any]]:
    """The study's trainer, once every top-level key is known to be one of its own."""
    kind, kinds = trainer_for(document), trainers().values()
    valid = set(_LOADING_KEYS).union(*map(_keys_of, [kind] if kind else kinds))
    for key in (key for key in document if key not in valid):
        owners = [name for other in kinds if key in _keys_of(other) for name in other.keys[:1]]
        if owners:
            raise SpecError((key,), f"this key applies only to a study with {' or '.join(owners)}.")
        raise SpecError((key,), f"unknown key. {nearest(key, valid)} Hyperparameters go under params.")
    if kind is None:
        named = " or ".join(key for each in kinds for key in each.keys if key != "algo")
        raise SpecError((), f"a study needs {named}, for example `env: CartPole-v1` with `algo: ppo`.")
    return kind
