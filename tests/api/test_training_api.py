"""`tune.train` and its kin, as a program calls them."""

import dataclasses
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import tune
from tests.support.agents import AGENT_ENVS, command_json, write_config
from tests.support.commands import wait_for
from tests.support.fork_server import sharing


@pytest.fixture(autouse=True)
def shared_server():
    with sharing("tune.api.training"), sharing("tune.api.agents"):
        yield


def test_results_have_the_attributes_that_the_json_has_as_keys(capfd):
    result = tune.train(write_config(), out="run", seed=3, overrides=["evaluation.count=2"])
    assert dataclasses.asdict(result) == command_json(capfd, "train", "run", "--resume") | {"task": None}
    score = tune.evaluate(result.out)
    assert (score.mean_reward, len(result.rewards)) == (max(result.rewards), 2)
    printed = command_json(capfd, "evaluate", "run")
    assert {key: getattr(score, key) for key in printed} == printed
    video = tune.record("run", "run.gif")
    assert (video.output, video.frames) == ("run.gif", 13)
    assert video.rewards == [tune.evaluate("run", episodes=1).mean_reward]


def test_a_list_gives_a_list():
    (result,) = tune.train(write_config(), seed=[1])
    (score,) = tune.evaluate([result.out])
    assert score.mean_reward == -result.cost


def test_an_event_stops_a_run_from_another_thread_with_a_checkpoint():
    stop = threading.Event()
    threading.Thread(target=lambda: (wait_for(Path("run/model.zip").exists), stop.set())).start()
    config = write_config(budget={"timesteps": 64_000}, evaluation={"count": 1000, "episodes": 1})
    with pytest.raises(tune.TuneError, match="tune train run --resume"):
        tune.train(config, out="run", stop=stop)
    assert Path("run/checkpoint.bin").is_file()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tune.train("config.yaml", seed=-1), "seed must be a whole number, from 0"),
        (lambda: tune.train("config.yaml", seed="1"), "seed must be a whole number"),
        (lambda: tune.train("config.yaml", workers=0), "workers must be a whole number, 1 or more"),
        (lambda: tune.evaluate(".", episodes=0), "episodes must be a whole number"),
        (lambda: tune.evaluate("nowhere"), "nowhere does not exist"),
    ],
)
def test_bad_arguments_are_named(call, message):
    write_config()
    with pytest.raises(tune.InputError, match=message):
        call()


SCRIPT = """
import json, os, signal, sys, psutil, tune
from concurrent.futures import ThreadPoolExecutor

def state():
    return os.getcwd(), list(sys.path), [signal.getsignal(n) for n in (2, 15, 1, 17)], dict(os.environ)

before = state()
config = {"algo": "a2c", "env": "mine.py:Drift", "params": {}, "budget": {"timesteps": 80}}
result = ThreadPoolExecutor().submit(tune.train, config).result()
score = tune.evaluate(result.out)
assert state() == before and not psutil.Process().children()
print(json.dumps([-result.cost, score.mean_reward, sorted({"torch", "mine", "optuna"} & set(sys.modules))]))
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_in_a_thread_and_is_left_as_it_was():
    Path("mine.py").write_text(AGENT_ENVS.read_text())
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    trained, evaluated, imported = json.loads(done.stdout)
    assert (trained, imported) == (evaluated, [])


MARKET = """
import gymnasium as gym
from fees import FEE
from tests.support.envs import Toy

class Market(Toy):
    def __init__(self, length=5):
        super().__init__(pay=PAY - FEE, length=length)

gym.register("Market-v0", Market, kwargs={"length": 5})
"""


@pytest.mark.parametrize(
    ("folder", "env_id"),
    [
        (".", "market.py:Market"),
        (".", "market:Market"),
        (".", "market:Market-v0"),
        ("lib", "lib/market.py:Market"),
    ],
)
def test_agents_in_one_process_each_run_their_own_code(folder, env_id, monkeypatch):
    callers_own = type(sys)("fees")
    callers_own.__file__ = str(Path("fees.py").resolve())
    monkeypatch.setitem(sys.modules, "fees", callers_own)
    root = str(Path(__file__).parents[2])
    for pay in (10, 20):
        code = Path(f"project{pay}", folder)
        code.mkdir(parents=True)
        (code / "market.py").write_text(f"import sys\nsys.path.append({root!r})\nPAY = {pay}{MARKET}")
        (code / "fees.py").write_text(f"FEE = {pay // 10}")
        tune.train(write_config(path=f"project{pay}/c.yaml", env={"id": env_id}), out=f"run{pay}")
    first, second = tune.load_agent("run10"), tune.load_agent("run20")
    assert [agent.make_env().unwrapped.pay for agent in (first, second, first, second)] == [9, 18, 9, 18]
    assert sys.modules["fees"] is callers_own
