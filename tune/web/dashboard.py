"""Our own pages beside optuna-dashboard: which edits that may make, and what it may remember."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import bottle
import optuna
import optuna_dashboard

from tune.core.errors import TuneError
from tune.core.privacy import without_passwords
from tune.storage import studies
from tune.storage.artifacts import kept
from tune.storage.artifacts.store import ArtifactStore
from tune.storage.database import Database
from tune.storage.optuna.dashboard import forget_importances
from tune.storage.outages import DatabaseAway, translating_errors
from tune.web.access import audience_of, refuse
from tune.web.disclosure import OWNER_ONLY
from tune.web.live import NotFound, own_pages
from tune.web.optuna_view import Mending
from tune.web.templating import render

log = logging.getLogger("tune")

# Any other edit would put Optuna's tables at odds with ours. A rename, for one, copies the study to a new id.
_SAFE_EDIT = re.compile(
    r"PUT /api/studies/[0-9]+(/[0-9]+)?/note|POST /api/trials/[0-9]+/(tell|user-attrs)|POST /api/studies"
)
_DELETION = re.compile(r"DELETE /api/studies/([0-9]{1,9})")
_OUR_PAGE = re.compile(r"/|/studies/.*")
_LIVE_PAGE = re.compile(r"/|/studies/[0-9]+")  # Only these ask again by themselves, and no download does.
_OUR_FILES = ("/assets/", "/artifacts/")
_STATIC = ("/dashboard", "/static/", "/assets/", "/favicon.ico")  # These need no database.
# Each of these leaves out for a guest what is the owner's. Any other path, and any edit, needs the key.
_FOR_GUESTS = re.compile(
    r"(GET|HEAD) (/|/studies/[0-9]+|/api/meta|/api/studies(/[0-9]+(/param_importances)?)?"
    r"|/dashboard(/.*)?|/(static|assets)/.*|/favicon\.ico)"
)


def _asks_to_keep_files(environ: WSGIEnvironment) -> bool:
    with contextlib.suppress(bottle.HTTPError):  # Its body is not JSON.
        asked = bottle.BaseRequest(environ).json
        return isinstance(asked, dict) and not asked.get("remove_associated_artifacts", True)
    return False


class Dashboard:
    def __init__(self, db: Database, allow_edits: bool) -> None:
        self.db = db
        self.allow_edits = allow_edits
        self._ours = own_pages(db)
        self._app = self._new_app()
        self._known: set[str] = set()
        self._lock = threading.Lock()
        self._away = False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ.setdefault("HTTP_ACCEPT_ENCODING", "")  # its static files fail without the header
        try:
            with translating_errors(self.db.name):
                return self._answer(environ, start_response)
        except NotFound as error:
            status, reason = HTTPStatus.NOT_FOUND, str(error)
        except DatabaseAway as error:
            if not self._away:
                log.warning("%s. The dashboard goes on when it is back.", error)
            self._away = True
            status, reason = HTTPStatus.SERVICE_UNAVAILABLE, "The database cannot be reached."
        except TuneError as error:
            log.warning("%s: %s", environ["PATH_INFO"], error)
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            is_owner = audience_of(environ) == "owner"
            reason = without_passwords(str(error)) if is_owner else "The dashboard's log names a fault."
        if not _OUR_PAGE.fullmatch(environ["PATH_INFO"]):
            return refuse(start_response, status, reason)
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "text/html; charset=utf-8")])
        return [render("trouble", live=bool(_LIVE_PAGE.fullmatch(environ["PATH_INFO"])), reason=reason)]

    def _answer(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        request, is_edit = f"{method} {path}", method not in ("GET", "HEAD")
        if is_edit and not self.allow_edits:
            reason = "The dashboard is read-only. Start it with --allow-edits."
            return refuse(start_response, HTTPStatus.FORBIDDEN, reason)
        if audience_of(environ) == "guest" and not _FOR_GUESTS.fullmatch(request):
            return refuse(start_response, HTTPStatus.FORBIDDEN, OWNER_ONLY)
        if is_edit:
            deletion = _DELETION.fullmatch(request)
            if (
                deletion
                and (answer := self._delete_ours(int(deletion[1]), environ, start_response)) is not None
            ):
                return answer
            if not deletion and not _SAFE_EDIT.fullmatch(request):
                reason = (
                    "tune does not allow this edit. Studies keep their names, and workers manage their files."
                )
                return refuse(start_response, HTTPStatus.FORBIDDEN, reason)
        if not path.startswith(_STATIC):
            self._forget_what_is_gone()
        is_ours = _OUR_PAGE.fullmatch(path) or path.startswith(_OUR_FILES)
        return (self._ours if is_ours else self._app)(environ, start_response)

    def _delete_ours(
        self, optuna_id: int, environ: WSGIEnvironment, start_response: StartResponse
    ) -> list[bytes] | None:
        """As `tune delete` does, with its confirmation runs and files. None for another program's study."""
        for study in studies.list_studies(self.db):
            if optuna_id == study.optuna_id:
                if _asks_to_keep_files(environ):
                    reason = "A study of tune's cannot be deleted without its files. Nothing was deleted."
                    return refuse(start_response, HTTPStatus.CONFLICT, reason)
                studies.delete_study(self.db, study)
                start_response("200 OK", [("Content-Type", "application/json")])
                return [b"{}"]
            if optuna_id == studies.confirmation_id(self.db, study):
                reason = "Confirmation runs are deleted with their study, not alone."
                return refuse(start_response, HTTPStatus.FORBIDDEN, reason)
        return None

    def _new_app(self) -> WSGIApplication:
        cached = optuna.storages.get_storage(self.db.optuna)  # reads each finished trial only once
        app = optuna_dashboard.wsgi(cached, ArtifactStore(self.db))
        app.catchall = False  # so that Bottle leaves errors to us
        app.install(Mending(self.db))
        return app

    def _forget_what_is_gone(self) -> None:
        """The caches take a finished trial to be final. But its agent may go, and SQLite reuses a study's id."""
        with self._lock, self.db.reading():
            present = studies.list_tokens(self.db) | kept.shown_ids(self.db)
            if not self._known <= present:
                forget_importances()
                self._app = self._new_app()
            self._known = present
            if self._away:
                log.warning("The database is back.")
            self._away = False
