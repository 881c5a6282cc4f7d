"""The classes that a study file names by a short name, and how Zoo's Python strings spell them."""

from tune.trainers.sb3.param_rules import is_class_argument

_ACTIVATIONS = """
    CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid LogSoftmax Mish
    PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmax2d Softmin Softplus Softshrink Softsign Tanh Tanhshrink
"""
_OPTIMIZERS = (
    "ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax LBFGS NAdam RAdam RMSprop Rprop SGD SparseAdam"
)
_EXTRACTORS = "CombinedExtractor FlattenExtractor NatureCNN"
_BUFFERS = "DictReplayBuffer NStepReplayBuffer ReplayBuffer"
_ALIASES = {"swish": "silu", "her": "herreplaybuffer"}
IMPORTER = "get_class_by_name"  # Zoo's own function, which its strings can call


def imported(path: str) -> str:
    return f"{IMPORTER}({path!r})"


# By argument: each short name with its spelling.
SPELLINGS = {
    "activation_fn": {name.lower(): f"nn.{name}" for name in _ACTIVATIONS.split()},
    "optimizer_class": {name: f"th.optim.{name}" for name in _OPTIMIZERS.split()}
    | {"RMSpropTFLike": "RMSpropTFLike"},
    "features_extractor_class": {
        name: imported(f"stable_baselines3.common.torch_layers.{name}") for name in _EXTRACTORS.split()
    },
    "replay_buffer_class": {
        name: imported(f"stable_baselines3.common.buffers.{name}") for name in _BUFFERS.split()
    }
    | {"HerReplayBuffer": "HerReplayBuffer"},
}


def names_a_class(argument: str, value: object) -> bool:
    return (value is not None and argument in (*SPELLINGS, "rollout_buffer_class")) or is_class_argument(
        argument, value
    )


def zoo_spelling(argument: str, short_name: str) -> str | None:
    """Short names are matched as training matches them: in any case, with or without underscores."""
    plain = short_name.removeprefix("nn.").replace("_", "").lower()
    by_plain_name = {name.lower(): spelling for name, spelling in SPELLINGS.get(argument, {}).items()}
    return by_plain_name.get(_ALIASES.get(plain, plain))


def short_name(argument: str, spelling: str) -> str | None:
    usual = spelling.replace("torch.", "th.", 1).replace("th.nn.", "nn.", 1)
    return next((name for name, known in SPELLINGS.get(argument, {}).items() if known == usual), None)
