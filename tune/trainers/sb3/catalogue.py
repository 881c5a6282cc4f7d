"""The algorithms that a study can name."""

from dataclasses import dataclass

from tune.core.errors import SpecError, nearest

MASKABLE_ACTIONS = ("Discrete", "MultiDiscrete", "MultiBinary")
ANY_ACTIONS = ("Discrete", "Box", "MultiDiscrete", "MultiBinary")


@dataclass(frozen=True)
class Algorithm:
    reference: str  # the class for `engine: sb3`, as module:Name
    space: str | None = None  # the shipped study that holds its search space
    actions: tuple[str, ...] = ANY_ACTIONS
    n_envs: int = 8
    compiled: str | None = None  # the class for `engine: compiled`
    dict_observations: bool = True
    masking: str | None = None  # the class for `engine: sb3` with `masks: true`
    learning_rate: float = 1e-3  # around which `sampler: auto` looks first


_COMPILED, _MASKS = "tune.algorithms.compiled", "tune.algorithms.masks"
_ACKTR = "tune.algorithms.acktr:ACKTR"
ALGORITHMS = {
    "ppo": Algorithm(
        "stable_baselines3:PPO", "ppo", compiled=f"{_COMPILED}:CompiledPPO", masking=f"{_MASKS}:MaskedPPO"
    ),
    "ppo_lstm": Algorithm(
        "tune.algorithms.recurrent:FusedRecurrentPPO",
        "ppo-lstm",
        compiled=f"{_COMPILED}:CompiledRecurrentPPO",
        masking=f"{_MASKS}:MaskedRecurrentPPO",
    ),
    "ppo2": Algorithm("stable_baselines3:PPO", "ppo2"),  # Its configs become ppo or ppo_lstm.
    "ppo_mask": Algorithm("stable_baselines3:PPO", "ppo-mask", MASKABLE_ACTIONS),  # Its configs become ppo.
    "a2c": Algorithm(
        "stable_baselines3:A2C", "a2c", compiled=f"{_COMPILED}:CompiledA2C", masking=f"{_MASKS}:MaskedA2C"
    ),
    "acktr": Algorithm(_ACKTR, "acktr", compiled=_ACKTR, masking=_ACKTR, learning_rate=0.1),
    "trpo": Algorithm("sb3_contrib:TRPO", "trpo"),
    "dqn": Algorithm(
        "stable_baselines3:DQN", "dqn", ("Discrete",), n_envs=1, compiled=f"{_COMPILED}:CompiledDQN"
    ),
    "qrdqn": Algorithm(
        "sb3_contrib:QRDQN", "qrdqn", ("Discrete",), n_envs=1, compiled=f"{_COMPILED}:CompiledQRDQN"
    ),
    "sac": Algorithm("stable_baselines3:SAC", "sac", ("Box",), n_envs=1, compiled=f"{_COMPILED}:CompiledSAC"),
    "tqc": Algorithm("sb3_contrib:TQC", "tqc", ("Box",), n_envs=1, compiled=f"{_COMPILED}:CompiledTQC"),
    "td3": Algorithm("stable_baselines3:TD3", "td3", ("Box",), n_envs=1, compiled=f"{_COMPILED}:CompiledTD3"),
    "ddpg": Algorithm(
        "stable_baselines3:DDPG", "ddpg", ("Box",), n_envs=1, compiled=f"{_COMPILED}:CompiledDDPG"
    ),
    "crossq": Algorithm("sb3_contrib:CrossQ", "crossq", ("Box",), n_envs=1, dict_observations=False),
    "ars": Algorithm(
        "sb3_contrib:ARS", "ars", ("Discrete", "Box"), n_envs=1, dict_observations=False, learning_rate=0.02
    ),
}
AUTO = "auto"
ANY_ENV = "ppo"  # It can train on any env, and stands for `algo: auto` until that is written out.
ALIASES = ("ppo2", "ppo_mask")
MASKING = ", ".join(name for name, entry in ALGORITHMS.items() if entry.masking)
MASKABLE_PPO = Algorithm("sb3_contrib:MaskablePPO", compiled=f"{_COMPILED}:CompiledMaskablePPO")


def canonical_name(algo: object) -> str:
    """The catalogue's spelling of a name such as PPO-LSTM. An import path stays as it is."""
    if isinstance(algo, str) and ("." in algo or ":" in algo):
        return algo
    name = str(algo).lower().replace("-", "_")
    if name not in ALGORITHMS:
        raise SpecError(("algo",), f"unknown algorithm {algo!r}. {nearest(name, [AUTO, *ALGORITHMS])}")
    return name


def find_algorithm(algo: str) -> Algorithm:
    name = canonical_name(algo)
    return ALGORITHMS.get(name) or Algorithm(name, n_envs=1)
