"""Which database to use, and how to name it without its password."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tune.core.errors import InputError
from tune.core.privacy import MASK, masked, without_passwords

DEFAULT_SQLITE = Path(".tune") / "tune.db"
_FORMS = "Use postgresql://USER:PASSWORD@HOST:5432/DATABASE or sqlite:///PATH."
_CREDENTIALS = re.compile(r"(?P<user>[\w+]+://[^:/]*):(?P<password>.*)@(?P<rest>[^@]*)", re.DOTALL)
_SEVERAL_HOSTS = re.compile(
    r"(?P<before>postgres[\w+]*://([^/]*@)?)(?P<hosts>[^/@?]+,[^/@?]+)(?P<after>([/?].*)?)"
)
_PORT_AND_QUERY = re.compile(r"([^@]*@[^@/]*|\d+)/[^/?]*\?\w+=")
_PLAIN, _HOSTS = re.compile(r"[\w.,/-]+"), re.compile(r"[\w.,/:%-]+")


def resolve_url(given: str | None) -> URL:
    text = (given or os.environ.get("TUNE_STORAGE") or "").strip()
    if not text:
        return URL.create("sqlite", database=str(DEFAULT_SQLITE.resolve()))
    if (match := _CREDENTIALS.fullmatch(text)) and not _PORT_AND_QUERY.match(match["password"]):
        # Unescaped, an @ in the password would put part of it in the host, and so in error messages.
        text = f"{match['user']}:{quote(unquote(match['password']), safe='')}@{match['rest']}"
    elif "?" in text:  # SQLAlchemy would take an @ in the query for the end of a password
        address, _, query = text.partition("?")
        text = f"{address}?{query.replace('@', '%40')}"
    try:
        url = _with_hosts(text) or make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"The database URL is not a valid URL. {_FORMS}") from None  # it may hold a password
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg2")
    if backend != "sqlite":
        raise InputError(f"The database URL names {backend!r}, which tune does not support. {_FORMS}")
    if url.host or url.database in (None, "", ":memory:"):
        raise InputError(
            "The SQLite database URL needs a file for workers to share, as in sqlite:///tune.db."
        )
    return URL.create("sqlite", database=str(Path(url.database).expanduser().resolve()))


def _with_hosts(text: str) -> URL | None:
    """libpq's list of hosts, which SQLAlchemy takes only in the query."""
    if not (match := _SEVERAL_HOSTS.fullmatch(text)):
        return None
    servers = [make_url(f"postgresql://{server}") for server in match["hosts"].split(",")]
    query = {
        "host": ",".join(str(server.host) for server in servers),
        "port": ",".join(str(server.port or 5432) for server in servers),
    }
    return make_url(match["before"] + match["after"]).update_query_dict(query)


def has_several_hosts(url: URL) -> bool:
    hosts = url.query.get("host", "")
    return isinstance(hosts, tuple) or "," in hosts


def is_sqlite(url: URL) -> bool:
    return url.drivername == "sqlite"


def with_password(url: URL) -> str:
    return url.render_as_string(hide_password=False)


def displayed(url: URL) -> str:
    """Without the password, nor any part into which a typing slip may have put it."""
    if is_sqlite(url):
        return without_passwords(f"sqlite:///{url.database}")
    doubtful = _doubtful_parts(url)

    def shown(part: object) -> str:
        return MASK if part in doubtful else str(part or "")

    user = f"{shown(url.username)}:{MASK}@" if url.password else f"{MASK}@" if url.username else ""
    host = f"[{shown(url.host)}]" if ":" in shown(url.host) else shown(url.host)
    servers = "&".join(
        f"{key}={shown(value)}" for key in ("host", "port") for value in url.normalized_query.get(key, ())
    )
    port = f":{url.port}" if url.port else ""
    return f"postgresql://{user}{host}{port}/{shown(url.database)}{'?' * bool(servers)}{servers}"


def without_secrets(text: str, url: URL) -> str:
    """For the words of a driver that could not connect. Postgres cuts a name to 63 bytes."""
    if is_sqlite(url):
        return without_passwords(text)
    # Without a password, the user's name may have run into it.
    parts = _doubtful_parts(url) | {url.username if url.username and not url.password else ""}
    parts |= {part.encode()[:63].decode(errors="ignore") for part in parts}
    parts -= set(re.findall(r"[\w.-]+", displayed(url)))  # A user is often named as its database is.
    return masked(text, dict.fromkeys(parts, MASK))


def _doubtful_parts(url: URL) -> set[str]:
    """Those that are no plain names or paths."""
    query = [part for key, values in url.normalized_query.items() for part in (key, *values)]
    hosts = [url.host, *url.normalized_query.get("host", ())]
    return {
        part
        for part in (url.username, url.host, url.database, *query)
        if part and not (_HOSTS if part in hosts else _PLAIN).fullmatch(part)
    }
