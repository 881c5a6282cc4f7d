"""Types and ranges of the hyperparameters that mean the same in every algorithm of the catalogue."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from tune.core.errors import KeyPath, SpecError
from tune.core.validation import Count, NotBool, Number, Positive, coerced
from tune.study.references import FILE_REFERENCE, MODULE_REFERENCE
from tune.trainers.sb3.whole_numbers import as_whole

FEW_UPDATES = 10  # A run with fewer cannot afford to lose its last one to a schedule that ends at 0.
# The key that names a schedule, and the parameter that it scales.
SCHEDULED = {
    "lr_schedule": "learning_rate",
    "clip_range_schedule": "clip_range",
    "clip_range_vf_schedule": "clip_range_vf",
    "delta_std_schedule": "delta_std",
}
ScheduleName = Literal["constant", "linear", "double_linear_con", "middle_drop", "double_middle_drop"]
Fraction = Annotated[Number, Field(ge=0, le=1)]
NotNegative = Annotated[Number, Field(ge=0)]
Whole = Annotated[int, NotBool]

_NAMES_BY_RULE: list[tuple[Any, str]] = [
    (Count, "n_steps batch_size n_epochs buffer_size target_update_interval policy_delay n_delta"),
    (Count, "kfac_update n_critic_updates cg_max_steps n_eval_episodes lstm_hidden_size n_lstm_layers"),
    (Count, "n_quantiles n_critics noptepochs nminibatches n_lstm"),
    (Count | None, "n_top"),
    (Annotated[Whole, Field(ge=0)], "learning_starts top_quantiles_to_drop_per_net"),
    (Annotated[Whole, Field(ge=-1)], "gradient_steps sde_sample_freq"),
    (Fraction, "gamma tau lam exploration_fraction exploration_initial_eps exploration_final_eps"),
    (Fraction | None, "gae_lambda"),
    (NotNegative, "learning_rate vf_coef vf_fisher_coef noise_std target_policy_noise target_noise_clip"),
    (Positive, "clip_range cliprange kfac_clip delta_std"),
    (Positive | None, "max_grad_norm clip_range_vf target_kl"),
    (Number | None, "cliprange_vf"),
    (Number, "ent_coef log_std_init"),
    (bool, "use_sde normalize_advantage ortho_init shared_lstm enable_critic_lstm use_rms_prop zero_policy"),
    (bool, "use_sde_at_warmup optimize_memory_usage squash_output share_features_extractor normalize_images"),
    (bool, "full_std use_expln"),
    (str, "policy"),
    (ScheduleName, " ".join(SCHEDULED)),
    (Literal["normal", "ornstein-uhlenbeck", "none"] | None, "noise_type"),
    (dict[str, Any] | None, "policy_kwargs"),
]
_RULES = {name: rule for rule, names in _NAMES_BY_RULE for name in names.split()}
# The library's other integers. Without this, an export to RL Zoo would keep their decimal points.
_WHOLE_IF_NUMBERS = (
    *("train_freq", "stats_window_size", "line_search_max_iter", "sub_sampling_factor", "verbose"),
    *("n_sampled_goal", "features_dim", "cnn_output_dim", "renorm_warmup_steps"),
)


@cache
def _adapter(rule: Any) -> TypeAdapter[Any]:
    return TypeAdapter(rule)


def is_import_path(value: Any) -> bool:
    return isinstance(value, str) and bool(
        FILE_REFERENCE.fullmatch(value) or MODULE_REFERENCE.fullmatch(value)
    )


def is_class_argument(name: str, value: Any) -> bool:
    """An argument such as `n_class` or `target_class` is the user's data, unless it holds an import path."""
    return name.endswith("_class") and is_import_path(value)


def checked_params(params: dict[str, Any], path: KeyPath = ("params",)) -> dict[str, Any]:
    """The same parameters with their proper types. Names are checked against the class, later."""
    checked = dict(params)
    for name, value in params.items():
        if name == "ent_coef" and isinstance(value, str) and value.startswith("auto"):
            continue
        if name in SCHEDULED and is_import_path(value):
            continue
        if name in _RULES:
            checked[name] = coerced(_adapter(_RULES[name]), value, (*path, name))
        elif name == "net_arch" and value is not None:
            checked[name] = _checked_layers(value, (*path, name))
        elif name in _WHOLE_IF_NUMBERS:
            checked[name] = as_whole(value)
    for name in ("features_extractor_kwargs", "replay_buffer_kwargs"):
        if isinstance(inner := checked.get(name), dict):
            checked[name] = inner | {key: as_whole(inner[key]) for key in _WHOLE_IF_NUMBERS if key in inner}
    if checked.get("policy_kwargs"):
        checked["policy_kwargs"] = checked_params(checked["policy_kwargs"], (*path, "policy_kwargs"))
    return checked


def _checked_layers(layers: Any, path: KeyPath) -> Any:
    if isinstance(layers, dict):
        if unknown := set(layers) - {"pi", "vf", "qf"}:
            raise SpecError(path, f"networks are named pi, vf or qf, not {sorted(unknown)[0]!r}.")
        return {name: _checked_layers(widths, (*path, name)) for name, widths in layers.items()}
    if not isinstance(layers, list):
        raise SpecError(path, f"must be a list of layer widths such as [64, 64], not {layers!r}.")
    return [
        _checked_layers(layer, path) if isinstance(layer, dict) else coerced(_adapter(Count), layer, path)
        for layer in layers
        if layer != "lstm"  # Stable-Baselines 2 marks the LSTM's place; in SB3 it always comes first
    ]
