"""Reading study files: merging, overrides, limits and the messages for bad input."""

import re
from pathlib import Path

import pytest
import yaml as pyyaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tune import InputError
from tune.storage.folders.writing import document_yaml
from tune.study.loading import load_study
from tune.study.space import read_config
from tune.study.yaml_io import dump_yaml, parse_yaml
from tune.trainers.sb3.config import evaluation_env_of

HEAD = "algo: ppo\nenv: CartPole-v1\n"
CLEAN = (
    HEAD
    + "params:\n  learning_rate: 0.00001\n  use_sde: false\n  buffer_size: 100000\nbudget:\n  timesteps: 100000\n"
)


def config_yaml(config, comments):
    return document_yaml(config.to_document(), comments)


def load(content, *overrides):
    Path("s.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_study("s.yaml", overrides).space


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("100000", "1e5").replace("0.00001", "1e-5"),
        CLEAN.replace("100000", "100_000"),
        CLEAN.replace("100000", "!!float 1e5"),
        CLEAN.replace("100000", '"100000"').replace("false", "no"),
        "---\n" + CLEAN.replace("ppo", "PPO").rstrip(),
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(saved):
    assert config_yaml(load(saved).fixed_config(), []) == config_yaml(load(CLEAN).fixed_config(), [])


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("budgt: {trials: 3}", "line 3: budgt: unknown key. Did you mean 'budget'?"),
        ("budget:\n  trails: 3", "line 4: budget.trails: unknown key. Did you mean 'trials'?"),
        ("test_env:\n  nenvs: 3", "line 4: test_env.nenvs: unknown key. Did you mean 'n_envs'?"),
        ("budget: {trials: 0}", "budget.trials: must be greater than or equal to 1, not 0"),
        ("budget: {trials: true}", "must be a number, not true"),
        ("budget: {trials:30}", "'trials:30' has no value"),
        ("budget: {timesteps: 100,000}", "no comma in a number"),
        ("budget:\n  timesteps: 100,000", "Write numbers with a decimal point and no separators"),
        ("budget: 30", "budget: must be a mapping"),
        ("sampler: tpee", "Did you mean 'tpe'?"),
        ("device: gpu", "must be auto, cpu, cuda"),
        ("seed: 1\nseed: 2", "line 4: the key 'seed' is written twice"),
        ("params:\n\tgamma: 1", "Indent with spaces"),
        ("seed:\u00a01\ndevice: cpu", "Line 3 has a no-break space"),
        ("seed: [" + "1, " * 200_000 + "]", "over 20,000 values"),
        ("params: {rewards: {0: -1, 1: 5}}", "the key 0 is not text"),
        ("params: {w: {int: [1, 9], log: true}}", "int takes no other key"),
        ("stages: [{at: 0, call: f, args: [{int: [1, 2]}]}]", "cannot be searched"),
        ("test_env: {kwargs: {n: {value: null}}}", "null always deletes here"),
        ("params_by_algo: 5", "must map each algorithm"),
        ("extends: ~nobody-here/base.yaml", "No file or shipped study"),
        ("```", "Remove the ``` lines"),
        ("params: {gamma: .nan}", "not a finite number"),
        ("params: !!python/object/apply:os.getcwd []", "a study file is plain data"),
        ("params: {gamma: {uniform: [0.9, 1.1]}}", "params.gamma: must be less than or equal to 1, not 1.1"),
        ("params: {gamma: {uniform: [0.9, 0.1]}}", "needs low <= high"),
        ("params: {gamma: {uniform: [0.9]}}", "needs two numbers"),
        ("params: {gamma: {near_one: [0.9, 1]}}", "needs bounds below 1"),
        ("params: {ent_coef: {log_uniform: [0, 1]}}", "needs bounds above 0"),
        ("params: {ent_coef: {loguniform: [0.1, 1]}}", "Did you mean 'log_uniform'?"),
        ("params: {n_steps: {pow2: [5, 7]}}", "no power of two"),
        ("params: {n_steps: {uniform: [16, 64]}}", "params.n_steps: must be an integer"),
        ("params: {n_steps: {choice: []}}", "at least one item"),
        ("params: {n_steps: {choice: [8, 8]}}", "the same item twice"),
        ("params: {n_steps: {choice: [8, 16, 32, many]}}", "not 'many'"),
        ("params: {lr_schedule: liner}", "Did you mean 'linear'?"),
        ("params: {policy_kwargs: {net_arch: 64}}", "a list of layer widths"),
        ("params: 3", "params: must be a mapping"),
        ("params_by_algo:\n  ppo:\n    gamma: 7", "line 5: params.gamma"),
        ("params_by_algo: {pp: {}}", "Did you mean 'ppo'?"),
        ("enqueue: [{gama: 0.9}]", "not a searched parameter. Did you mean 'gamma'?"),
        ("enqueue: [{gamma: 0.5}]", "0.5 is outside near_one [0.9, 0.999]"),
        ("extends: s.yaml", "extends makes a loop"),
        ("extends: ppo-lsmt", "Did you mean 'ppo-lstm'?"),
        ("files: [/data/prices.csv]", "is absolute"),
        ("format: 3", "newer than this tune reads"),
        ("confirm: {baseline: gone.yaml}", "line 3: confirm.baseline: No file"),
        ("params: &a {x: *a}", "an alias refers to itself"),
        ("params: " + "[" * 5000, "nested more than"),
        ("# " + "x" * 2**20, "larger than 1 MB"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "aliases",
        ),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(12)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_named(tail, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(HEAD + tail)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "a study file is a mapping"),
        ("algo: ppo-lsmt\nenv: X", "line 1: algo: unknown algorithm 'ppo-lsmt'. Did you mean 'ppo_lstm'?"),
        ((HEAD + "# café").encode("latin-1"), "Save it as UTF-8"),
    ],
)
def test_unusable_files_are_named(content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(content)


def test_a_bad_override_is_blamed_on_the_flag():
    with pytest.raises(InputError, match=r"^--set budget\.trials: .*not 'x'"):
        load(HEAD, "budget.trials=x")
    with pytest.raises(InputError, match=r"a\.b=VALUE"):
        load(HEAD, "budget.trials")


def test_written_params_replace_the_shipped_space_unless_the_file_extends():
    assert "n_steps" in load(HEAD).distributions
    assert load(HEAD + "params: {gamma: 0.9}").fixed_config().params == {"gamma": 0.9}
    extended = load("extends: ppo\nparams: {gamma: 0.9, n_steps: null, ent_coef: {choice: [0, 0.1]}}")
    assert {"gamma", "n_steps"}.isdisjoint(extended.distributions)
    assert extended.distributions["ent_coef"].options == {0: 0, 0.1: 0.1}
    assert "clip_range" in extended.distributions


def test_the_shipped_space_is_that_of_the_final_algorithm_and_comes_before_overrides():
    space = load(HEAD, "algo=a2c", "params.gamma=0.5")
    assert "vf_coef" in space.distributions
    assert {config.params["gamma"] for config in space.probes()} == {0.5}
    assert {"ppo.n_epochs", "acktr.kfac_clip"} <= load(
        HEAD, "algo={choice: [ppo, acktr]}"
    ).distributions.keys()


def test_a_fixed_option_survives_beside_a_searched_one():
    space = load("extends: ppo-lstm\nparams: {policy_kwargs: {lstm_hidden_size: 16}}")
    drawn = [config.params["policy_kwargs"] for config in space.probes()]
    assert {kwargs["lstm_hidden_size"] for kwargs in drawn} == {16}
    assert len({str(kwargs["net_arch"]) for kwargs in drawn}) == 2


def test_the_test_env_is_merged_over_the_env_also_in_an_export():
    config = load(
        "algo: ppo\nparams: {}\nenv: {id: X, kwargs: {fee: 1, noise: 2}, wrappers: [a.B]}\n"
        "test_env: {kwargs: {noise: null, split: test}, wrappers: []}"
    ).fixed_config()
    for read in (config, load(config_yaml(config, [])).fixed_config()):
        assert (evaluation_env_of(read).kwargs, evaluation_env_of(read).wrappers) == (
            {"fee": 1, "split": "test"},
            [],
        )


def test_choices_that_optuna_cannot_tell_apart_or_hold_get_labels():
    space = load(
        "algo: ppo\nenv: {id: X, kwargs: {a: {choice: [1, true]}, b: {choice: [[1], [1, 2]]}}}\nparams: {}"
    )
    assert space.distributions["env.kwargs.a"].options == {"1": 1, "true": True}
    assert list(space.distributions["env.kwargs.b"].options) == ["[1]", "[1, 2]"]


def test_paths_in_an_extended_file_start_in_its_own_folder():
    Path("base").mkdir()
    Path("base/b.yaml").write_text("algo: ppo\nenv: market.py:Env\nfiles: [prices.csv]")
    assert load("extends: base/b.yaml").document["files"] == ["prices.csv"]
    assert load_study("s.yaml").workdir == Path("base").resolve()
    assert load("extends: base/b.yaml\nfiles: [more.csv]").document["env"]["id"] == "base/market.py:Env"


def test_a_comment_cannot_add_keys():
    config = load(CLEAN).fixed_config()
    assert load(config_yaml(config, ["Study: x\nseed: 9\u2028seed: 8"])).fixed_config().seed == 0


words = st.sampled_from(
    ["value", "choice", "int", "no", "1e5", "09", "null", "<<", "=", "2020-01-01", "a: b", ""]
)
texts = words | st.text("a1 .-:#,'\"[{&*!|>%@`\\\n\r\t\0\x85\xa0é\u2028\ufeff😀", max_size=6)
numbers = st.integers(-(2**40), 2**40) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(values)
@example({"Uniform": [1, 2]})
@example({"int": [1, 2], "step": 2})
def test_any_env_argument_survives_an_export(value):
    study = {"algo": "ppo", "params": {}, "env": {"id": "X", "kwargs": {"x": {"value": value}}}}
    document = read_config(study).to_document()
    text = dump_yaml(document)
    assert read_config(parse_yaml(text, "export").data).env.kwargs == {"x": value}
    assert pyyaml.safe_load(text) == document


def test_shared_params_win_over_the_shipped_spaces_of_a_choice_of_algorithms():
    space = load(HEAD, "algo={choice: [ppo, a2c]}", "params.gamma=0.5", "params.policy_kwargs.net_arch=null")
    assert {config.params["gamma"] for config in space.probes()} == {0.5}
    assert [name for name in space.distributions if "policy_kwargs" in name] == [
        "ppo.policy_kwargs.activation_fn",
        "a2c.policy_kwargs.activation_fn",
    ]
    assert space.completed({"a2c.vf_coef": 0.5}) == {"algo": "a2c", "a2c.vf_coef": 0.5}


def test_one_half_of_normalize_can_be_overridden():
    env = load(CLEAN, "env.normalize=false", "env.normalize.obs=true").fixed_config().env
    assert (env.normalize.obs, env.normalize.reward) == (True, False)


def test_a_baseline_of_another_algorithm_gets_its_own_policy():
    space = load("extends: ppo-lstm\nparams: {policy: MlpLstmPolicy}\nconfirm: {baseline: {algo: ppo}}")
    assert space.baseline_for(space.probes()[0]).params == {}


def test_a_dict_with_keys_that_json_would_change_is_refused():
    with pytest.raises(InputError, match=r"env\.kwargs\.r: the key 0 is not text"):
        load_study({"algo": "ppo", "env": {"id": "X", "kwargs": {"r": {0: 1}}}})


@pytest.mark.parametrize(
    ("key", "warns"),
    [("params.gama", True), ("budgt", True), ("params.gamma", False), ("test_env.kwargs.inherited", False)],
)
def test_a_null_override_that_deletes_nothing_gets_a_warning(caplog, key, warns):
    load(HEAD, f"{key}=null")
    assert (f"--set {key}=null deletes nothing" in caplog.text) == warns
