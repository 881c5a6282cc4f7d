"""What is known of RL before any trial has run: where good values usually lie, and what matters most."""

from tune.core.trainer import Hint
from tune.trainers.sb3.catalogue import find_algorithm

LEARNING_RATE_DECADES = 1.2  # Good rates deviate this far from the algorithm's usual one.

# Stable-Baselines3's defaults, also by their older names. That of ent_coef, 0, has no place on a log scale.
_USUAL = {
    **dict.fromkeys(("clip_range", "cliprange"), 0.2),
    **dict.fromkeys(("gae_lambda", "lam"), 0.95),
    **dict.fromkeys(("n_epochs", "noptepochs"), 10),
    "ent_coef": 0.001,
    "gamma": 0.99,
    "max_grad_norm": 0.5,
    "tau": 0.005,
    "vf_coef": 0.5,
}
_NOT_THE_ALGORITHMS = ("env", "test_env", "callbacks")


def hint_for(name: str, algorithms: list[str]) -> Hint:
    first, _, rest = name.partition(".")
    name, algorithms = (rest, [first]) if first in algorithms else (name, algorithms)
    if "learning_rate" in name.split(".") and first not in _NOT_THE_ALGORITHMS:
        rates = [find_algorithm(algo).learning_rate for algo in algorithms]
        return Hint(rates, LEARNING_RATE_DECADES, matters=True)
    return Hint([_USUAL[name]]) if name in _USUAL else Hint()
