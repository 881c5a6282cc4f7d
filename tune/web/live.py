"""The addresses of our own: the start page, each study's live page, and the files that they offer."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import bottle

from tune.core.errors import InputError, TuneError
from tune.results import export, holdout_exports
from tune.results.status import read_status
from tune.results.summary import winner_line
from tune.runtime.python_export import python_script
from tune.storage import runs, studies, trials
from tune.storage.artifacts import kept
from tune.storage.artifacts.contents import Reader
from tune.storage.database import Database
from tune.storage.folders.writing import files_beside, write_export
from tune.storage.studies import StoredStudy
from tune.web import downloads
from tune.web.access import audience_of
from tune.web.disclosure import disclosed, disclosure_of
from tune.web.report.page import study_page
from tune.web.report.standing import standing
from tune.web.templating import asset_path, render

_STUDY = "/studies/<study_id:re:[0-9]{1,9}>"
_NOT_KEPT = "This file is no longer kept."


class NotFound(TuneError):
    pass


@contextlib.contextmanager
def _if_it_exists() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise NotFound(str(error)) from error


def own_pages(db: Database) -> bottle.Bottle:
    app = bottle.Bottle()
    app.catchall = False  # so that Bottle leaves errors to the caller

    def study_with(study_id: int | str) -> StoredStudy:
        if (study := studies.find_study(db, int(study_id))) is None:
            raise NotFound("There is no such study. It may have been deleted.")
        return study

    def video_of(run_id: int) -> Reader:
        if (video := kept.open_of_run(db, run_id, "video")) is None:
            raise NotFound(_NOT_KEPT)
        return video

    @app.hook("after_request")
    def never_stale() -> None:
        bottle.response.set_header("Cache-Control", "no-cache")

    @app.get("/")
    def start() -> bytes:
        with db.reading():
            found = [(study, read_status(db, study)) for study in reversed(studies.list_studies(db))]
        audience = audience_of(bottle.request.environ)
        found = [(study, disclosed(status, disclosure_of(study, audience))) for study, status in found]
        rows = [(study, status, standing(status)) for study, status in found]
        return render("start", live=True, audience=audience, studies=rows, winner_line=winner_line)

    @app.get(_STUDY)
    def live(study_id: str) -> bytes:
        audience = audience_of(bottle.request.environ)
        return study_page(db, study_with(study_id), audience, known=bottle.request.query.get("known"))

    def config_file(study: StoredStudy, chosen: export.Export, name: str) -> bottle.HTTPResponse:
        """With the study's own files, if it has any, as a .zip."""
        bundle = studies.stored_bundle(db, study)
        with tempfile.TemporaryDirectory(prefix="tune-download-") as folder:
            file = Path(folder, name)
            if file.suffix == ".py":
                file.write_bytes(
                    python_script(db, study, chosen, lambda: files_beside(file, bundle)).encode()
                )
            else:
                write_export(file, chosen.document, chosen.comments, bundle)
            return (
                downloads.zipped(file.parent, f"{file.stem}.zip")
                if bundle.manifest.hashes
                else downloads.whole(file)
            )

    @app.get(f"{_STUDY}/export")
    def exported(study_id: str) -> bottle.HTTPResponse:
        study, trial = study_with(study_id), bottle.request.query.get("trial")
        if trial is not None and not re.fullmatch(r"[0-9]{1,9}", trial):
            raise NotFound(f"{trial[:40]!r} is not a trial's number.")
        with _if_it_exists():
            choice = export.choose_trial(db, study, None if trial is None else int(trial))
            chosen = export.export_config(db, study, choice)
        return config_file(study, chosen, "best.yaml" if trial is None else "trial.yaml")

    @app.get(f"{_STUDY}/baseline")
    def baseline(study_id: str) -> bottle.HTTPResponse:
        study = study_with(study_id)
        with _if_it_exists():
            chosen = holdout_exports.export_baseline(db, study)
        return config_file(study, chosen, "baseline.yaml")

    @app.get(f"{_STUDY}/script")
    def script(study_id: str) -> bottle.HTTPResponse:
        study = study_with(study_id)
        with _if_it_exists():
            chosen = export.export_config(db, study, export.choose_trial(db, study))
            return config_file(study, chosen, "train.py")

    @app.get(f"{_STUDY}/agent")
    def agent(study_id: str) -> bottle.HTTPResponse:
        study = study_with(study_id)
        with tempfile.TemporaryDirectory(prefix="tune-download-") as folder:
            export.write_agents(db, study, export.choose_trial(db, study), Path(folder))
            return downloads.zipped(Path(folder), "agent.zip")

    @app.get(f"{_STUDY}/videos/<run_id:re:[0-9]{{1,9}}>")
    def video(study_id: str, run_id: str) -> bottle.HTTPResponse:
        return downloads.seekable(video_of(int(run_id)), "video/mp4")

    @app.get("/artifacts/<:re:[0-9]+/[0-9]+>/<artifact_id:re:[0-9a-f-]+>")
    def artifact(artifact_id: str) -> bottle.HTTPResponse:
        """In place of optuna-dashboard's, which cannot seek, and gives an agent without its config."""
        if (owner := kept.owner(db, artifact_id)) is None:
            raise NotFound(_NOT_KEPT)
        study_id, run_id, kind = owner
        if kind == "video":
            return downloads.seekable(video_of(run_id), "video/mp4")
        run = runs.get(db, run_id)
        choice = export.Choice(trials.get(db, run.trial_id or 0), "", [])
        with tempfile.TemporaryDirectory(prefix="tune-download-") as folder:
            export.write_agent(db, study_with(study_id), run, Path(folder), choice)
            return downloads.zipped(Path(folder), None)

    @app.get("/assets/<name>")
    def asset(name: str) -> bottle.HTTPResponse:
        path = asset_path(name)
        return bottle.static_file(path.name, path.parent, headers={"Cache-Control": "no-cache"})

    return app
