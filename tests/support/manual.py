"""Follow a page of the manual as its reader would, with small budgets."""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A few hundred steps teach nothing, and the page is to go on as if they had.
SMALL_SEARCH = ["--trials=2", "--timesteps=512", "--set=confirm.holdout=2", "--set=silence=[nothing-learnt]"]
SMALL_CALL = "trials=2, timesteps=512, overrides=['silence=[nothing-learnt]']"
SMALL_VALUES = {"--timesteps": "1024", "--more": "512", "--episodes": "2"}


def blocks(page):
    """Each is a language and a text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), flags=re.DOTALL | re.MULTILINE)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def shrunk(words):
    words = [SMALL_VALUES.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    if words[0] == "start":
        # An export has one trial, and the page sets its holdout.
        return [words[0], *(SMALL_SEARCH[1:] if "best.yaml" in words else SMALL_SEARCH), *words[1:]]
    if words[:2] == ["train", "pendulum.yaml"]:
        return [*words, "--set=budget.timesteps=512"]
    return [*words, "--port=0"] if words[0] == "dashboard" else words


def follow(page, python, storage=None):
    """Run its `tune` and `python` commands and its Python blocks in order. Returns all that they printed."""
    environment, printed = dict(os.environ), []

    def run(*words):
        done = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=600)
        assert done.returncode == 0, f"{words}\n{done.stdout}\n{done.stderr}"
        printed.append(done.stdout)
        return done.stdout

    with contextlib.ExitStack() as services:

        def serve(*words):
            process = subprocess.Popen(
                words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
            )
            services.enter_context(process)
            services.callback(process.terminate)
            printed.append(process.stdout.readline())
            assert process.poll() is None, printed[-1]

        for language, text in blocks(page):
            if language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", text)):
                Path(named[1]).write_text(text)
            if language == "python":
                run(
                    python,
                    "-c",
                    text.replace('time="1m"', SMALL_CALL),
                )
            for words in commands(text) if language == "sh" else []:
                match words:
                    case ["export", address, *_] if address.startswith("TUNE_STORAGE=") and storage:
                        environment["TUNE_STORAGE"] = storage
                    case ["tune", *rest, ">", file]:
                        Path(file).write_text(run(python, "-m", "tune", *rest))
                    case ["tune", "worker" | "dashboard", *_]:
                        serve(python, "-m", "tune", *shrunk(words[1:]))
                    case ["tune" | "scripts/run", *rest]:
                        run(python, "-m", "tune", *shrunk(rest))
                    case ["python", *rest]:
                        run(python, *rest)
    return "".join(printed)
