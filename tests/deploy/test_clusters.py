"""deploy/: the batch script on a real Slurm, and the manifests on a real Kubernetes API server."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.browser import dashboard_url, fetch
from tests.support.commands import find_tool, need, tune, wait_for
from tests.support.envs import read_log
from tests.support.studies import ENVS, tiny, toy_env
from tune import open_study
from tune.runtime.worker.service import SHUTDOWN_SECONDS

pytestmark = pytest.mark.slow
DEPLOY = Path(__file__).parents[2] / "deploy"


def test_a_job_that_slurm_requeues_in_mid_trial_goes_on_from_its_checkpoint(searcher_on, postgres_url):
    need(
        clusters.find_daemon("slurmd"),
        "Slurm was not found. Install it: apt install slurmctld slurmd slurm-client",
    )
    gate, log = Path("gate").resolve(), Path("log").resolve()
    env = toy_env("Gated", gate=str(gate), log=str(log), fault_at=150) | {"n_envs": 1}
    study = searcher_on(postgres_url).submit(tiny(env=env, budget={"trials": 2, "checkpoint_seconds": 1e-6}))
    exported = {"TUNE_STORAGE": postgres_url, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with clusters.slurm() as slurm:
        job = slurm("sbatch", "--parsable", "--array=1", DEPLOY / "workers.sbatch", "study", env=exported)
        wait_for(lambda: read_log(log, "waiting") and study.trials()[0].rewards)
        slurm("scontrol", "requeue", job)
        wait_for(lambda: study.trials()[0].outcome)
        gate.touch()
        wait_for(lambda: not slurm("squeue", "--noheader"), 300)
        shown = slurm("scontrol", "show", "job", job).split()
    assert {"JobState=COMPLETED", "Restarts=1", "ExitCode=0:0"} <= set(shown)
    outcomes = [(trial.outcome, trial.resumed) for trial in study.trials()]
    assert outcomes == [("interrupted", False), ("completed", True), ("completed", False)]
    assert Path(f"slurm-{job}_1.out").read_text().count("Working on study") == 2


def as_config_map(folder, files):
    """As a kubelet lays one out: links through a hidden link to a hidden folder."""
    (folder / "..2030_01_01").mkdir(parents=True)
    (folder / "..data").symlink_to("..2030_01_01")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")
    return folder


def test_kubernetes_admits_the_manifests_and_their_commands_run_a_study(postgres_url, spawn):
    need(
        find_tool("kube-apiserver"), "Install kubernetes-server, kubernetes-client and etcd from conda-forge."
    )
    with clusters.kubernetes() as kubectl:
        kubectl("create", "namespace", "tune")
        kubectl("label", "namespace", "tune", "pod-security.kubernetes.io/warn=restricted")
        strictly = ["--namespace=tune", "--validate=strict", "--warnings-as-errors", "--output=json"]
        admitted = json.loads(kubectl("apply", "--kustomize", DEPLOY / "kubernetes", *strictly))["items"]
    templates = {
        each["metadata"]["name"]: each["spec"]["template"] for each in admitted if each["kind"] != "Service"
    }
    (service,) = (each["spec"] for each in admitted if each["kind"] == "Service")
    assert service["selector"] == templates["tune-dashboard"]["metadata"]["labels"]
    assert templates["tune-worker"]["spec"]["terminationGracePeriodSeconds"] > SHUTDOWN_SECONDS
    commands = {name: each["spec"]["containers"][0]["command"][1:] for name, each in templates.items()}
    assert commands["tune-dashboard"][-1] == str(service["ports"][0]["targetPort"])

    secret = {"TUNE_STORAGE": postgres_url, "TUNE_DASHBOARD_PASSWORD": "made up"}
    source = tiny(env={"id": "envs.py:Toy"}, budget={"trials": 1}, files=["*.csv"], engine="sb3")
    files = {"my-study.yaml": json.dumps(source), "envs.py": ENVS.read_text(), "prices.csv": "1"}
    spawn(*commands["tune-worker"], env=secret)
    dashboard = spawn(*commands["tune-dashboard"], "--host=127.0.0.1", "--port=0", env=secret)
    tune(*commands["tune-submit"], env=secret, cwd=as_config_map(Path("studies"), files))
    study = open_study("my-study", postgres_url)
    wait_for(lambda: study.status().finished)
    assert study.trials()[0].outcome == "completed"
    assert study._stored().manifest["hashes"].keys() == {"envs.py", "prices.csv"}
    assert fetch(f"{dashboard_url(dashboard)}/api/studies", password="made up").status == 200
