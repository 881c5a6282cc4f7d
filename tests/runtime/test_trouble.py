"""A worker's own trouble is not a trial's result: real workers, under real limits."""

import contextlib
import json
import os
import resource
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.commands import tune, tune_json, wait_for
from tests.support.studies import tiny
from tune import open_study
from tune.core.records import RunResult, RunSpec
from tune.runtime.process import supervisor
from tune.runtime.worker import local_pool
from tune.storage.workers import why_none_can_run
from tune.trainers.sb3.config import build_config

pytestmark = pytest.mark.slow
NEEDY = Path(__file__).parent.parent / "support" / "needy_envs.py"
LIMIT_MB = 2048  # Of data, whether it is touched or not.
BEYOND_ANY_MB = 2**30


def hungry(megabytes, trials=3, library="numpy", fill=False, **changes):
    env = {"id": f"{NEEDY}:Hungry", "kwargs": {"megabytes": megabytes, "library": library, "fill": fill}}
    return tiny(env=env | {"n_envs": 1}, budget={"trials": trials, "timesteps": 64}, **changes)


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (LIMIT_MB * 2**20,) * 2)


def counts(study):
    return {outcome: count for outcome, count in study.status().outcomes.items() if count}


def refusals(study):
    return [worker.refusal for worker in study.status().workers if worker.refusal]


@pytest.fixture
def worker(spawn, sqlite_url):
    return lambda **options: spawn("worker", "--study=study", "--storage", sqlite_url, **options)


@pytest.mark.parametrize("library", ["numpy", "torch", "python"])
def test_each_kind_of_failed_allocation_is_known(fork_server, library):
    values = hungry(BEYOND_ANY_MB, library=library)
    config = build_config({key: values[key] for key in ("algo", "env")} | {"params": {"n_steps": 32}})
    child = fork_server.launch(RunSpec(config, Path.cwd(), Path.cwd()))
    ended = wait_for(lambda: isinstance(message := child.receive(1), RunResult) and message)
    assert (ended.outcome, ended.out_of_memory) == ("crashed", True)


def test_a_small_worker_spends_no_budget_and_leaves_the_study_to_a_larger(search, worker, sqlite_url):
    study = search.submit(hungry(LIMIT_MB, confirm={"runs": 1, "holdout": 2}))
    small = worker(preexec_fn=limit_memory)
    wait_for(lambda: counts(study) == {"interrupted": 3} and refusals(study))
    shown = tune("status", "--study=study", "--storage", sqlite_url).stdout
    assert "No live worker can run this study: it ran out of memory on a worker with 2,048 MB" in shown
    search.work()
    assert small.wait(60) == 0
    assert [run.outcome for run in study.runs()] == ["completed"] * 6


@pytest.mark.parametrize(
    "limits", [[limit_memory], [None, None], [None, limit_memory]], ids=["small", "large", "mixed"]
)
def test_a_config_too_large_for_every_worker_is_a_failed_trial(search, worker, limits):
    sizes = [{"env.kwargs.megabytes": size} for size in (BEYOND_ANY_MB, 1, 1, BEYOND_ANY_MB)]
    study = search.submit(hungry({"choice": [1, BEYOND_ANY_MB]}, trials=4, enqueue=sizes))
    assert [each.wait(100) for each in [worker(preexec_fn=limit) for limit in limits]] == [0] * len(limits)
    ended = [trial for trial in study.trials() if trial.outcome != "interrupted"]
    assert sorted(trial.outcome for trial in ended) == ["completed"] * 2 + ["crashed"] * 2
    assert all("too large for every worker" in trial.reason for trial in ended if trial.outcome == "crashed")


def test_a_study_too_large_for_the_machine_that_starts_it_ends():
    Path("s.yaml").write_text(json.dumps(hungry(BEYOND_ANY_MB, trials=9)))
    said = tune("start", "--study=s.yaml", "--workers=2", expect=1).stderr
    assert "halted" in said and "too large for every worker" in said


@pytest.fixture
def memory_group():
    """A function that enters a new cgroup of 900 MB."""
    if not (parent := os.environ.get("TEST_MEMORY_CGROUP")):
        pytest.skip(
            "set TEST_MEMORY_CGROUP to a memory group of cgroups 1, under which tests may make others"
        )
    (group := Path(parent, f"tune-test-{uuid.uuid4().hex}")).mkdir()
    (group / "memory.limit_in_bytes").write_text(str(900 * 2**20))
    with contextlib.suppress(FileNotFoundError):  # Otherwise it would swap.
        (group / "memory.memsw.limit_in_bytes").write_text(str(900 * 2**20))
    yield lambda: (group / "cgroup.procs").write_text("0")
    wait_for(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


def test_a_run_that_the_kernel_kills_for_memory_goes_to_another_worker(memory_group, search, worker):
    study = search.submit(hungry(900, trials=1, fill=True))
    small = worker(preexec_fn=memory_group)
    assert (
        "900 MB: its process was killed by SIGKILL (Killed) for want" in wait_for(lambda: refusals(study))[0]
    )
    search.work()
    assert (small.wait(60), counts(study)) == (0, {"completed": 1, "interrupted": 1})


def test_runs_that_fit_only_one_at_a_time_all_complete(memory_group):
    study = hungry(350, trials=4, fill=True)
    study["budget"]["timesteps"] = 20_000
    Path("s.yaml").write_text(json.dumps(study))
    tune("start", "--study=s.yaml", "--workers=2", preexec_fn=memory_group)
    outcomes = tune_json("status", "--study=s", "--json")["outcomes"]
    assert (outcomes["completed"], outcomes["interrupted"] > 0) == (4, True)


def test_the_default_number_of_workers_allows_for_the_replay_buffer(search, monkeypatch):
    params = {"n_steps": None, "n_epochs": None, "buffer_size": 50_000_000}
    study = search.submit(tiny(algo="dqn", params=params, budget={"timesteps": 10**8}))._stored()
    assert study.memory["run"] > 2 * 16 * 50  # In MB: each row holds two observations of 16 bytes.
    monkeypatch.setattr(local_pool, "usable_cores", lambda: 16)
    for free, count in ((100, 1), (4500, 2), (100_000, 16)):
        monkeypatch.setattr(local_pool, "free_megabytes", lambda free=free: free)
        assert local_pool.default_count(study, useful=30) == count


def test_memory_mb_holds_where_private_pages_cannot_be_read(monkeypatch, spawn):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "memory_full_info", deny)
    spawn("worker")
    wait_for(lambda: supervisor._private_megabytes() > 20)


def test_a_study_for_a_gpu_is_submitted_without_one_and_left_to_others():
    Path("s.yaml").write_text(json.dumps(tiny(device="cuda:63")))
    assert "no such GPU" in tune("start", "--study=s.yaml", expect=2).stderr
    tune("start", "--study=s.yaml", "--workers=0")
    waiting = tune("start", "--study=s.yaml", "--workers=1", expect=1).stderr
    for said in (waiting, tune("status", "--study=s").stdout):
        assert "No live worker can run this study" in said and "no such GPU" in said
    study = open_study("s")
    assert study.trials() == []
    assert [(each.silent, "no such GPU" in each.refusal) for each in study.status().workers] == [(True, True)]
    tune("start", "--study=s", "--stored", "--workers=0")
    assert study.status().workers == []


def install_maze(folder, version):
    """Lay a package out as pip would."""
    (info := folder / "rl_maze.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: rl-maze\nVersion: {version}\n")
    (info / "RECORD").write_text("maze.py,,\n")
    (folder / "maze.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        f"class Maze(CartPoleEnv):\n    version = {version!r}\n"
    )
    return {"PYTHONPATH": str(folder)}


def test_the_package_that_holds_the_env_counts_as_a_library(tmp_path_factory, spawn):
    old, new = (install_maze(tmp_path_factory.mktemp("site"), version) for version in ("1.0.0", "1.1.0"))
    Path("s.yaml").write_text(json.dumps(tiny(env={"id": "maze:Maze"}, budget={"trials": 2})))
    tune("start", "--study=s.yaml", "--workers=0", env=old)
    assert "rl-maze is 1.1.0 here and 1.0.0" in tune("worker", "--study=s", env=new, expect=1).stderr
    assert "rl-maze is 1.1.0 here and 1.0.0" in tune("status", "--study=s").stdout
    tune("worker", "--study=s", env=old)
    for name, env, can_win in (("same", old, True), ("upgraded", new, False)):
        carry = ["--study=s.yaml", f"--name={name}", "--from=s", "--keep-trials", "--workers=0"]
        assert ("cannot win" not in tune("start", *carry, env=env).stderr) == can_win
        assert bool(tune_json("status", f"--study={name}", "--json")["best"]) == can_win


def script_study(program, **changes):
    return {
        "command": [sys.executable, "-c", program, "{x}"],
        "params": {"x": {"uniform": [0, 1]}},
        "evaluation": {"metric": {"name": "score", "goal": "maximize"}},
        "budget": {"trials": 2},
        "confirm": False,
    } | changes


@pytest.mark.parametrize("how", [{"command": "python train.py {x}"}, {"function": "train.py:main"}], ids=str)
def test_the_packages_that_a_script_imports_count_too(tmp_path_factory, how):
    old, new = (install_maze(tmp_path_factory.mktemp("site"), version) for version in ("1.0.0", "1.1.0"))
    Path("train.py").write_text(
        "import json\ndef main(x):\n return 1\ndef unused():\n import maze, tqdm\nprint('score=1')"
    )
    study = {key: value for key, value in script_study("").items() if key != "command"}
    Path("s.yaml").write_text(json.dumps(study | how))
    tune("start", "--study=s.yaml", "--workers=0", env=old)
    assert open_study("s")._stored().versions.keys() == {"rl-tune", "rl-maze"}
    assert "rl-maze is 1.1.0 here and 1.0.0" in tune("worker", "--study=s", env=new, expect=1).stderr


def test_a_script_that_runs_out_of_memory_goes_to_another_worker(search, worker):
    program = f"bytes({LIMIT_MB} * 2**20); print('score=1')"
    study = search.submit(script_study(program))
    small = worker(preexec_fn=limit_memory)
    assert "MemoryError" in wait_for(lambda: refusals(study))[0]
    search.work()
    small.wait(60)
    assert [trial.cost for trial in study.trials() if trial.outcome != "interrupted"] == [-1, -1]


@pytest.mark.parametrize(("kills", "outcome"), [(1, "interrupted"), (0, "crashed")])
def test_a_killed_run_was_short_of_memory_if_the_kernel_counted_a_kill(
    search, worker, tmp_path_factory, kills, outcome
):
    """The kernel's counter is a file of ours here, so this needs no right to make cgroups."""
    site = tmp_path_factory.mktemp("site")
    (counter := site / "vmstat").write_text("oom_kill 0")
    (site / "sitecustomize.py").write_text(
        "import pathlib, tune.core.memory\n"
        f"tune.core.memory.oom_kills = pathlib.Path({str(counter)!r}).read_text"
    )
    program = (
        "import os, pathlib, time\nprint('score=1')\nif 'KILLS' in os.environ:\n time.sleep(2)\n"
        f" pathlib.Path({str(counter)!r}).write_text('oom_kill ' + os.environ['KILLS'])\n os.kill(os.getpid(), 9)"
    )
    study = search.submit(script_study(program, budget={"trials": 1}))
    worker(env={"PYTHONPATH": str(site), "KILLS": str(kills)}, preexec_fn=limit_memory)
    assert wait_for(lambda: counts(study).keys() - {"running"}) == {outcome}


@pytest.mark.parametrize(
    "lack", ["import not_on_this_machine", "raise RuntimeError('No CUDA GPUs are available')"]
)
def test_a_script_that_misses_something_after_its_check_goes_to_another_worker(search, worker, lack):
    program = f"import os, time\nprint('score=1')\nif 'BARE' in os.environ:\n time.sleep(1)\n {lack}"
    study = search.submit(script_study(program))
    bare = worker(env={"BARE": "1"})
    wait_for(lambda: counts(study) == {"interrupted": 2} and refusals(study))
    assert why_none_can_run(study.status().workers)
    search.work()
    assert bare.wait(60) == 0
    assert [run.outcome for run in study.runs()] == ["completed"] * 2


def test_a_package_that_only_some_configs_miss_fails_their_trials(search):
    program = "import sys, time\nprint('score=1')\nif float(sys.argv[1]) == 0.5:\n import not_on_any_machine"
    study = search(script_study(program, enqueue=[{"x": 0.5}, {"x": 0.25}]))
    assert sorted(run.outcome for run in study.runs()) == ["completed", "crashed"]


def test_runs_that_fit_only_one_at_a_time_on_a_gpu_all_complete(tmp_path):
    Path("train.py").write_text(
        "import fcntl, sys, time\n"
        f"gpu = open({str(tmp_path / 'gpu')!r}, 'w')\n"
        "try:\n fcntl.flock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "except OSError:\n raise RuntimeError('CUDA out of memory') from None\n"
        "time.sleep(0 if 'tune-check' in __file__ else 3)\nprint('score=1')"
    )
    Path("s.yaml").write_text(
        json.dumps(script_study("", command="python train.py {x}", budget={"trials": 3}))
    )
    tune("start", "--study=s.yaml", "--workers=2")
    outcomes = counts(open_study("s"))
    assert (outcomes.pop("completed"), list(outcomes)) == (3, ["interrupted"])


def test_a_script_needs_neither_torch_nor_its_version(tmp_path_factory, sqlite_url):
    site = tmp_path_factory.mktemp("site")
    for name in ("torch", "stable_baselines3", "gymnasium", "numba"):
        (site / f"{name}.py").write_text("import os; os.abort()")
    Path("s.yaml").write_text(json.dumps(script_study("print('score=1')")))
    env = {"PYTHONPATH": str(site), "TUNE_STORAGE": sqlite_url}
    tune("start", "--study=s.yaml", "--workers=0", env=env)
    for command in ("worker", "status", "trials", "runs", "export"):
        tune(command, "--study=s", env=env)
    assert open_study("s", sqlite_url)._stored().versions.keys() == {"rl-tune"}
