"""The Compose file, as far as it can be tried without a Docker engine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.browser import dashboard_url, fetch
from tests.support.commands import find_tool, need, tune, wait_for
from tests.support.compose import PostgresService
from tests.support.postgres import find_binaries, free_port
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune import InputError, list_studies
from tune.runtime.worker.service import SHUTDOWN_SECONDS

ROOT = Path(__file__).parents[2]
OURS = ("submit", "worker", "dashboard", "tune")
PASSWORD = """p@ss:/w#rd $HOME ${x} %41 "it's" \\ é"""


def compose_services(env_file=""):
    """What Compose makes of our file, in a project folder with this .env."""
    program = find_tool("docker-compose")
    need(program, "docker-compose was not found. Install it, for example from conda-forge.")
    shutil.copy(ROOT / "docker-compose.yml", ".")
    Path(".env").write_text(env_file)
    command = [program, "--profile", "commands", "config", "--format", "json"]
    done = subprocess.run(command, env={"HOME": str(Path.cwd())}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))["services"]  # it prints a Compose file, where $$ is $


def test_the_defaults_run_the_shipped_study_and_publish_on_loopback_only():
    services = compose_services()
    assert {name for name, service in services.items() if "profiles" not in service} == {
        "postgres",
        *OURS[:3],
    }
    ports = [
        (port["host_ip"], port["published"])
        for service in services.values()
        for port in service.get("ports", [])
    ]
    assert sorted(ports) == [("127.0.0.1", "5432"), ("127.0.0.1", "8080")]
    assert services["submit"]["command"] == ["tune", "start", "--study", "ppo-lstm", "--workers", "0"]
    assert [volume["type"] for volume in services["postgres"]["volumes"]] == ["volume"] * 2
    for name in OURS:
        assert ("secrets", "/secrets") in [
            (each["source"], each["target"]) for each in services[name]["volumes"]
        ]
        assert services[name]["depends_on"]["postgres"]["condition"] == "service_healthy"
    worker = services["worker"]
    assert (worker["init"], worker["restart"]) == (True, "unless-stopped")
    assert int(worker["stop_grace_period"].removesuffix("s")) > SHUTDOWN_SECONDS
    assert "ports" not in worker and "container_name" not in worker  # either would stop it from scaling


def test_the_example_lists_every_setting_with_its_default():
    example = re.sub(r"^#(?=\w+=)", "", (ROOT / ".env.example").read_text(), flags=re.MULTILINE)
    used = re.findall(r"(?<!\$)\$\{(\w+)", (ROOT / "docker-compose.yml").read_text())
    assert set(re.findall(r"^(\w+)=", example, re.MULTILINE)) == set(used)
    assert compose_services(example) == compose_services()


def test_without_a_password_the_dashboard_starts_and_still_checks_the_host(spawn, sqlite_url):
    service = compose_services()["dashboard"]
    env = service["environment"] | {"TUNE_STORAGE": sqlite_url}
    url = dashboard_url(spawn(*service["command"][1:], "--port", 0, "--allow-host", "tune.example", env=env))
    for host, status in (("localhost:8080", 200), ("tune.example", 200), ("rebound.example:8080", 403)):
        assert fetch(f"{url}/api/studies", Host=host).status == status


@pytest.fixture
def server():
    need(find_binaries(), "PostgreSQL was not found. Install it: apt install postgresql")
    with PostgresService(find_binaries(), free_port()) as service:
        yield service


@pytest.mark.slow
@pytest.mark.parametrize("volume", ["new", "0.2.0"])
def test_the_password_is_made_once_and_an_old_volume_takes_it(server, scripted_on, volume):
    service = compose_services(f"POSTGRES_PORT={server.port}")["postgres"]
    old_url = f"postgresql://tune:tune@127.0.0.1:{server.port}/tune"
    if volume == "0.2.0":
        server.up_as_in_0_2_0(service)
        scripted_on(old_url)(paying(1))
        server.down()
    urls = set()
    for _ in range(2):
        server.up(service)
        urls.add(server.url())
        assert [study.name for study in list_studies(server.url())] == ["study"] * (volume != "new")
        with pytest.raises(InputError, match="password authentication failed"):
            list_studies(old_url)
        server.down()
    (password,) = (re.search(r"tune:(\w{48})@", url)[1] for url in urls)
    assert password not in server.log.read_text()


@pytest.mark.slow
def test_the_services_run_a_study_as_processes(spawn, server):
    quoted = "'" + PASSWORD.replace("'", r"\'") + "'"
    services = compose_services(
        f"STUDY=tiny.yaml\nPOSTGRES_PASSWORD={quoted}\nTUNE_DASHBOARD_PASSWORD={quoted}\nPOSTGRES_PORT={server.port}"
    )
    folder = Path(services["submit"]["volumes"][0]["source"])
    folder.mkdir()
    (folder / "tiny.yaml").write_text(json.dumps(tiny(budget={"trials": 2}, engine="sb3")))
    server.up_as_in_0_2_0(services["postgres"])
    server.down()
    server.up(services["postgres"])
    assert list_studies(server.url()) == []

    def environment(name):
        """Only the addresses differ, since there is no Compose network and no mount."""
        given = services[name]["environment"] | {"PGSERVICEFILE": str(server.secrets / "service.conf")}
        address = f"@127.0.0.1:{server.port}/"
        return given | {"TUNE_STORAGE": given["TUNE_STORAGE"].replace("@postgres:5432/", address)}

    def arguments(name):
        program, *rest = services[name].get("entrypoint") or services[name]["command"]
        assert program == "tune"
        return rest

    # Together and on an empty database, as `docker compose up` starts them.
    worker = spawn(*arguments("worker"), env=environment("worker"), cwd=folder)
    dashboard = spawn(*arguments("dashboard"), "--port", 0, env=environment("dashboard"))
    tune(*arguments("submit"), env=environment("submit"), cwd=folder)
    wait_for(lambda: "trial 1 completed" in worker.log.read_text() or worker.poll() is not None)

    assert "finished, 2/2 trials" in tune(*arguments("submit"), env=environment("submit"), cwd=folder).stdout
    tune(
        *arguments("tune"),
        "export",
        "--study",
        "tiny",
        "-o",
        "best.yaml",
        env=environment("tune"),
        cwd=folder,
    )
    assert "the best of the search" in (folder / "best.yaml").read_text()
    url = f"{dashboard_url(dashboard)}/api/studies/1"
    assert fetch(url).status == 401
    assert [trial["state"] for trial in fetch(url, password=PASSWORD).body["trials"]] == ["Complete"] * 2

    for process in (worker, dashboard):
        assert process.poll() is None
        process.terminate()
        assert process.wait(120) == 0
        assert "w#rd" not in process.log.read_text()
