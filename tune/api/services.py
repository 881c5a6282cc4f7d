"""The two processes of a fleet. Each takes over its signals, so call it from a program's main thread."""

import logging
from collections.abc import Callable, Sequence

from tune.storage.url import displayed, resolve_url

log = logging.getLogger("tune")


def worker(study: str | None = None, storage: str | None = None, ignore_versions: bool = False) -> None:
    """Work on one study until it ends, or serve every study until a signal comes."""
    _serve(study, storage, ignore_versions, managed=False)


def managed_worker(study: str | None, storage: str | None) -> None:
    """One of the local pool's. The process that started it reports its progress."""
    if not log.isEnabledFor(logging.DEBUG):
        log.setLevel(logging.WARNING)
    _serve(study, storage, ignore_versions=False, managed=True)


def _serve(study: str | None, storage: str | None, ignore_versions: bool, managed: bool) -> None:
    from tune.runtime.worker.service import run_worker

    url = resolve_url(storage)
    log.info("Database: %s", displayed(url))
    run_worker(url, study, ignore_versions, managed)


def dashboard(
    storage: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    allow_host: Sequence[str] = (),
    allow_edits: bool = False,
    no_password: bool = False,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve the live pages and optuna-dashboard until a signal comes. `announce` is given its URL."""
    from tune.web.server import serve

    serve(
        storage,
        host,
        port,
        allowed_hosts=allow_host,
        allow_edits=allow_edits,
        password_optional=no_password,
        announce=announce,
    )
