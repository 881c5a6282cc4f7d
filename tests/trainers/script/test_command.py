"""A study's command becomes the words that its script expects."""

import re
from pathlib import Path

import pytest

from tune import InputError
from tune.study.bundling import collect_bundle
from tune.study.loading import load_study
from tune.study.space import read_config
from tune.trainers.script import command
from tune.trainers.script.sources import Sources, remembered

X = {"x": {"uniform": [0, 1]}}


def space_of(words, params=X, **keys):
    return load_study({"command": words, "params": params, "evaluation": {"metric": "score"}} | keys).space


def words_of(config):
    sources = Sources(config.to_document(), Path.cwd())
    return command.filled(config.command, config.params, {"seed": 7}, sources.switch, sources.has_python)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_value_is_one_word_whatever_it_holds():
    odd = "a b; $(touch x) '{seed}'\n"
    params = {"text": odd, "named": odd, "net": {"sizes": [1, 2], "bias": {"value": None}}}
    config = space_of("run 'two words' -n {named} --seed={seed} {{x}} ${HOME} {args}", params).fixed_config()
    assert words_of(config) == [
        *("run", "two words", "-n", odd, "--seed=7", "{x}", "${HOME}"),
        *(f"--text={odd}", "--net.sizes=[1, 2]", "--net.bias=null"),
    ]
    assert read_config(config.to_document()) == config


def test_a_path_may_start_at_the_home_folder_and_a_value_may_not():
    config = space_of("run ~/a {x}", {"x": "~/b"}).fixed_config()
    assert words_of(config) == ["run", f"{Path.home()}/a", "~/b"]


def test_a_small_negative_number_is_no_flag_to_argparse():
    assert words_of(space_of("run --x {x}", {"x": -1e-7}).fixed_config()) == ["run", "--x", "-0.0000001"]


def test_a_worker_reads_its_copy_once_for_all_runs_that_name_the_same_files(tmp_path):
    write({"study/t.py": "import one", "study/one.py": "", "study/a.toml": "", "study/b.toml": ""})

    def names(**params):
        sources = remembered({"command": "python t.py", "params": params}, tmp_path / "study", tmp_path)
        return sorted(path.name for path in sources.files)

    assert names(x=1, config="a.toml") == ["a.toml", "one.py", "t.py"]
    write({"study/t.py": ""})
    assert names(x=2, config="a.toml") == ["a.toml", "one.py", "t.py"]
    assert names(x=2, config="b.toml") == ["b.toml", "t.py"]


def test_all_modules_travel_with_a_script_that_imports_by_name():
    write({"t.py": "importlib.import_module(f'algos.{name}')", "algos/a.py": "", "notes.md": ""})
    bundle = collect_bundle(space_of("python t.py {args}").document, Path.cwd())
    assert set(bundle.manifest.hashes) == {"t.py", "algos/a.py"}


def test_a_list_may_hold_numbers_and_a_shells_operators():
    write({"s.yaml": "command: [run, 3, '{seed}', '|']\nevaluation: {metric: score}"})
    config = load_study("s.yaml").space.fixed_config()
    assert words_of(config) == words_of(read_config(config.to_document())) == ["run", "3", "7", "|"]


@pytest.mark.parametrize(
    ("source", "false", "true"),
    [
        ("import tyro\nclass Args:\n    use_it: bool = True", ["--no-use-it"], ["--use-it"]),
        ("import tyro\nclass Args:\n    use_it: bool | None = None", ["--use-it=False"], ["--use-it=True"]),
        ("p.add_argument('--use-it', action='store_true')", [], ["--use-it"]),
        ("p.add_argument('--use-it', action=argparse.BooleanOptionalAction)", ["--no-use-it"], ["--use-it"]),
        ("p.add_argument('-u', '--use-it', type=bool)", ["--use-it="], ["--use-it=True"]),
        ("p.add_argument('--use-it', type=strtobool)", ["--use-it=False"], ["--use-it=True"]),
        ("click.option('--use-it/--skip-it')", ["--skip-it"], ["--use-it"]),
    ],
)
def test_a_boolean_is_passed_as_the_scripts_parser_takes_it(source, false, true):
    write({"t.py": "import flags", "flags.py": source})
    for written in ("{args}", "--use-it={use-it}"):
        configs = [
            space_of(f"python t.py {written}", {"use-it": each}).fixed_config() for each in (False, True)
        ]
        assert [words_of(config)[2:] for config in configs] == [false, true]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("run --x {x} --seed {seed} {args}", "run --seed 7 --env=maze"),
        ("run --x={x} env={env} -v", "run env=maze -v"),
        ("run {env} {seed} {x}", "run maze 7"),
    ],
)
def test_the_baseline_leaves_out_what_is_searched_and_keeps_what_is_fixed(words, expected):
    space = space_of(words, X | {"env": "maze"}, confirm={"baseline": "defaults"})
    assert " ".join(words_of(space.baseline_for(space.probes()[0]))) == expected


def test_an_option_that_was_not_taken_is_left_out():
    params = {"opt": {"choice": {"sgd": {"name": "sgd", "momentum": 0.9}, "adam": {"name": "adam"}}}}
    configs = space_of("run --opt {opt.name} --momentum {opt.momentum} {args}", params).probes()
    assert [" ".join(words_of(read_config(each.to_document()))) for each in configs] == [
        "run --opt sgd --momentum 0.9",
        "run --opt adam",
    ]


def test_a_rule_may_name_a_flag_with_hyphens():
    params = {"num-steps": {"int": [1, 9]}, "num": 2, "num-envs": 4}
    space = space_of("run {args}", params, require=["num-steps-num > num-envs"])
    assert {each["num-steps"] for each in space.region.draws(0, {}, 200)} == {7, 8, 9}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "run {args} | tee log"}, "no shell runs it"),
        ({"command": "A=1 run {args}"}, "env A=1"),
        ({"command": "run\xa0{args}"}, "(no-break space)"),
        ({"command": "run \u2013seed {seed} {args}"}, "(en dash)"),
        ({"command": "run 'open"}, "no closing quotation"),
        ({"command": "run {sead}"}, "Did you mean 'seed'"),
        ({"command": "run a{args}"}, "several words"),
        ({"command": "run {x} {seed}", "confirm": {"baseline": "defaults"}}, "confirm.baseline.params"),
        ({"function": "t.py:main"}, "either command or function"),
        ({"env": "CartPole-v1"}, "not both"),
        ({"confirm": {"timesteps": 5}}, "never told its length"),
        ({"masks": True}, "only to a study with env"),
        ({"evaluation": {"metric": "val_loss"}}, "the goal is unclear"),
        ({"evaluation": {"metric": "reward_error"}}, "the goal is unclear"),
        ({"evaluation": {"metric": {"info": "success"}}}, "no env to ask"),
        ({"evaluation": {"episodes": 10}}, "runs its own episodes"),
        ({"budget": {"train_seconds": 3}}, "only to a study with env"),
        ({"budget": {"stop_at_reward": "auto"}}, "give a number"),
        ({"keep": {"video": True}}, "cannot film"),
        ({"params": {"x": {"min": 0, "max": 1}}}, "W&B's way"),
        ({"tasks": {"a": {"params": {"x": 1}}}}, "x is searched"),
        ({"tasks": {"a": {"env": {"id": "a"}}}}, "can change only params"),
    ],
)
def test_what_cannot_apply_is_refused_with_the_reason(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study({"command": "run {args}", "params": X, "evaluation": {"metric": "score"}} | keys)


def test_inputs_travel_and_what_earlier_runs_left_does_not():
    script = """
import lib.model
read("prices.csv"), read(f"data/{name}.bin"), load("model.pt"), load("checkpoints"), Writer(f"runs/{name}")
read(".env"), read("secrets.json"), hydra.main(config_path="conf"), load("expert.pkl")
open("history.json", "w")
"""
    inputs = ["lib/model.py", "prices.csv", "data/a.bin", "big.dat", "other.toml"]
    inputs += ["data/train.pt", "data/last_prices.csv", "conf/logger/wandb.yaml", "expert.pkl"]
    left = [
        "data/checkpoints/9.pt",
        "conf/secrets.yaml",
        "model.pt",
        "checkpoints/a.json",
        "runs/a/b.txt",
        ".env",
        "secrets.json",
        "history.json",
        "unused.py",
    ]
    write(dict.fromkeys(inputs + left, "") | {"t.py": script, "go.sh": 'python "$(dirname "$0")/t.py" "$@"'})
    space = space_of("sh go.sh --data=big.dat {args}", {"config": {"choice": ["other.toml", "none"]}})
    assert set(collect_bundle(space.document, Path.cwd()).manifest.hashes) == {"go.sh", "t.py", *inputs}
