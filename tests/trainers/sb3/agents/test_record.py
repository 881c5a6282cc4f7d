import ctypes.util
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import optuna
import pytest
from PIL import Image

from tests.support.agents import command, command_json, drift, trained
from tests.support.commands import tune
from tests.support.studies import ENVS, tiny
from tune import InputError, TuneError
from tune.storage.artifacts.store import ArtifactStore

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained("ppo_lstm", tmp_path_factory.mktemp("record") / "run", env={"frame_stack": 2})


def read_video(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    return next(reader), [np.frombuffer(frame, np.uint8) for frame in reader]


def test_a_video_shows_every_step_of_the_scored_episodes(run, capfd):
    scored = command_json(capfd, "evaluate", run, "--episodes=2")["mean_reward"]
    command("record", run, "--episodes=2")
    assert f"2 episodes, 2.6 s, mean reward {scored:.6g}." in capfd.readouterr().out
    about, frames = read_video(run / "model.mp4")
    assert (about["codec"], about["pix_fmt"][:7], about["fps"], about["size"]) == (
        "h264",
        "yuv420p",
        10,
        (62, 46),
    )
    assert [np.median(frame) for frame in frames] == pytest.approx(2 * list(range(0, 241, 20)), abs=4)


def test_a_gif_shows_every_step(run):
    command("record", run, "-o", "films/100% a:b.gif")
    with Image.open("films/100% a:b.gif") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (13, (61, 45), 100)
        gif.seek(12)
        assert gif.convert("L").getpixel((5, 5)) == 240


def test_a_classic_env_is_drawn_without_a_screen(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    command("record", trained(env={"id": "CartPoleNoVel-v1", "max_episode_steps": 4}))
    about, frames = read_video("run/model.mp4")
    assert (about["size"], len(frames)) == ((600, 400), 5)
    assert frames[0].min() < 50 and np.median(frames[0]) > 240  # a black cart on white


@pytest.mark.parametrize(
    ("change", "cause"),
    [("frames=none", r"render\(\) gave nothing"), ("frames=float", "gave float64 values")],
)
def test_an_env_that_cannot_render_says_why_and_spoils_no_file(run, change, cause):
    command("record", run, "-o", "old.mp4")
    before = Path("old.mp4").read_bytes()
    with pytest.raises(InputError, match=f"cannot be filmed: .*{cause}"):
        command("record", run, "-o", "old.mp4", f"--set=env.kwargs.{change}")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"old.mp4": before}


@pytest.mark.parametrize(
    ("env", "cause"), [("Toy", r"has no render\(\)"), ("Pixels", "takes no render_mode")]
)
def test_an_env_without_rendering_is_told_what_it_needs(env, cause):
    with pytest.raises(InputError, match=f"cannot be filmed: .*{cause}"):
        command("record", trained(env={"id": f"{ENVS}:{env}", "normalize": False}, budget={"timesteps": 4}))


def test_bad_outputs_are_refused(run):
    with pytest.raises(InputError, match=r"must end in \.mp4 or \.gif"):
        command("record", run, "-o", "film.avi")
    with pytest.raises(TuneError, match="Cannot write"):
        command("record", run, "-o", run / "model.zip/film.mp4")


@pytest.mark.parametrize(
    ("arguments", "package", "extra"),
    [
        (["record"], "imageio_ffmpeg", "video"),
        (["onnx"], "onnxscript", "onnx"),
        (["train", "--tensorboard"], "tensorboard", "tensorboard"),
    ],
)
def test_a_missing_extra_gives_its_install_command(run, monkeypatch, arguments, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"python\S* -m pip install 'rl-tune\[{extra}\]'"):
        command(*arguments, run)


def test_a_study_stores_a_short_small_video_as_an_optuna_artifact(search, sqlite_url):
    search(tiny(env=drift(length=320, frames="wide"), budget={"trials": 1}, keep={"video": True}))
    storage = optuna.storages.RDBStorage(sqlite_url)
    (trial,) = optuna.load_study(study_name="study", storage=storage).trials
    by_type = {meta.mimetype: meta for meta in optuna.artifacts.get_all_artifact_meta(trial, storage=storage)}
    storage.engine.dispose()
    optuna.artifacts.download_artifact(
        artifact_store=ArtifactStore(search.db),
        file_path="short.mp4",
        artifact_id=by_type["video/mp4"].artifact_id,
    )
    about, frames = read_video("short.mp4")
    assert (about["codec"], about["pix_fmt"][:7], about["size"], len(frames)) == (
        "h264",
        "yuv420p",
        (400, 30),
        300,
    )


def test_a_study_that_cannot_be_filmed_keeps_its_result_and_says_why(search, caplog):
    study = search(tiny(env=drift(frames="none"), budget={"trials": 1}, keep={"video": True}))
    assert [trial.outcome for trial in study.trials()] == ["completed"]
    assert study.load_agent().model.num_timesteps > 0
    assert "The env cannot be filmed: its render() gave nothing" in caplog.text


def test_mujoco_is_filmed_without_a_screen_or_says_what_to_install(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    env = {"id": "InvertedPendulum-v5", "max_episode_steps": 2, "kwargs": {"width": 64, "height": 64}}
    run = trained(env=env, budget={"timesteps": 32})
    if any(map(ctypes.util.find_library, ("EGL", "OSMesa"))):
        tune("record", run)
        about, frames = read_video(run / "model.mp4")
        assert (about["size"], len(frames)) == ((64, 64), 3) and frames[0].std() > 1
    assert "apt install libegl1" in tune("record", run, env={"MUJOCO_GL": "glfw"}, expect=1).stderr
