"""The sections of an env's study from which configs are drawn, and the shipped spaces beneath them."""

from collections.abc import Sequence
from typing import Any

from tune.core.errors import KeyPath, SpecError
from tune.core.trainer import Document
from tune.study import sweeps
from tune.study.distributions import Choice, distributions_in, parse_tree
from tune.study.merging import merge_values, without
from tune.study.shipped import shipped_studies
from tune.study.yaml_io import read_yaml
from tune.trainers.sb3.catalogue import ALGORITHMS, ANY_ENV, AUTO, canonical_name, find_algorithm


def algorithms_named(algo: Any) -> list[str]:
    algo = ANY_ENV if algo == AUTO else algo
    tree = parse_tree(algo, ("algo",), ("algo",))
    return [canonical_name(name) for name in (tree.options.values() if isinstance(tree, Choice) else [algo])]


def shipped_params(algo: Any, layers: Sequence[Document]) -> Document:
    written = layers[0].get("params_by_algo")
    spaces = {
        name: read_yaml(shipped_studies()[study]).data["params"]
        for name in algorithms_named(algo)
        if (study := find_algorithm(name).space) and not (isinstance(written, dict) and name in written)
    }
    if isinstance(algo, str):
        return {"params": next(iter(spaces.values()), {})}
    # params_by_algo is merged over params, but the shipped spaces belong underneath both.
    for layer in layers:
        spaces = {name: without(space, layer.get("params")) for name, space in spaces.items()}
    return {"params_by_algo": spaces}


def check_sections(document: Document, parsed: Document) -> None:
    for key, example in (("algo", "ppo"), ("env", "CartPole-v1")):
        if key not in document and not (key == "env" and "tasks" in document):
            raise SpecError((key,), f"this key is required, for example `{key}: {example}`.")
    for key in ("holdout_env", "stages"):
        for distribution in distributions_in(parsed.get(key)):
            raise SpecError((key,), f"{distribution.name} cannot be searched.")
    for key in ("test_env", "holdout_env"):
        _refuse_literal_null(document.get(key), (key,))
    if all(algo in ALGORITHMS for algo in algorithms_named(document["algo"])):
        for key in ("params", "params_by_algo"):
            sweeps.refuse_sweep_values(document.get(key), (key,))


def _refuse_literal_null(overlay: Any, path: KeyPath) -> None:
    if overlay == {"value": None}:
        raise SpecError(path, "null always deletes here, which gives the env's default. Pass another value.")
    for key, value in overlay.items() if isinstance(overlay, dict) else ():
        _refuse_literal_null(value, (*path, key))


def params_by_algo(document: Document, shared: Any) -> Document:
    """The tree of each algorithm that the study may draw."""
    section = document.get("params_by_algo", {})
    if not isinstance(section, dict):
        raise SpecError(("params_by_algo",), "must map each algorithm's name to its params.")
    trees = dict.fromkeys(algorithms_named(document["algo"]), shared)
    for written, params in section.items():
        path = ("params_by_algo", written)
        try:
            algo = canonical_name(written)
        except SpecError as error:
            raise SpecError(path, error.problem) from error
        if algo in trees and params is not None:
            trees[algo] = merge_values(shared, parse_tree(params, path, (algo,)))
    return trees
