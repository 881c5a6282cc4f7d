"""Train and use tiny agents through the commands, in this process and with the shared fork server."""

import json
from pathlib import Path

from tests.support.fork_server import sharing
from tune.cli.app import app
from tune.study.merging import merge_documents
from tune.study.yaml_io import dump_yaml

AGENT_ENVS = Path(__file__).with_name("agent_envs.py")
SMALL = {"policy_kwargs": {"net_arch": [16]}}
PARAMS = {
    "ppo": SMALL | {"n_steps": 16, "n_epochs": 2, "learning_rate": 0.01},
    "ppo_lstm": {
        "n_steps": 16,
        "n_epochs": 2,
        "learning_rate": 0.01,
        "policy_kwargs": {"net_arch": [16], "lstm_hidden_size": 8, "n_lstm_layers": 2},
    },
    "sac": SMALL | {"learning_starts": 16, "batch_size": 8, "buffer_size": 500, "train_freq": 8},
}
PARAMS |= {"ppo_mask": PARAMS["ppo"], "dqn": PARAMS["sac"], "a2c": SMALL | {"n_steps": 16}}


def drift(**kwargs):
    return {"id": f"{AGENT_ENVS}:Drift", "kwargs": kwargs}


def user_code(name, /, **kwargs):
    return {f"{AGENT_ENVS}:{name}": kwargs}


def write_config(algo="ppo", path="config.yaml", **changes):
    """A config of a fraction of a second, with sections merged over it."""
    config = {
        "algo": algo,
        "env": drift() | {"n_envs": 2, "normalize": True},
        "params": PARAMS.get(algo, {}),
        "budget": {"timesteps": 128},
        "evaluation": {"count": 4, "episodes": 3},
    }
    if "id" in changes.get("env", {}):
        del config["env"]["kwargs"]
    Path(path).write_text(dump_yaml(merge_documents(config, changes), []))
    return path


def command(*arguments):
    """The exit status, or None for success. Errors are raised, where the real command would print them."""
    with sharing("tune.api.training"), sharing("tune.api.agents"):
        return app(list(map(str, arguments)), standalone_mode=False)


def command_json(capfd, *arguments):
    capfd.readouterr()
    assert command(*arguments, "--json") is None
    return json.loads(capfd.readouterr().out)


def trained(algo="ppo", out="run", **changes):
    assert command("train", write_config(algo, f"{out}.yaml", **changes), "--out", out) is None
    return Path(out)


def recorded_rewards(folder):
    return [row["reward"] for row in json.loads((Path(folder) / "run.json").read_text())["evaluations"]]
