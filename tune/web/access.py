"""Who may see the dashboard. optuna-dashboard has no login, and lets any web page fetch its artifacts."""

import base64
import hmac
import ipaddress
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tune.core.privacy import Audience

_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::[0-9]*)?")
_LINK = re.compile(r"/key/(?P<key>[^/]*)/*(?P<path>.*)", re.DOTALL)
_AUDIENCE = "tune.audience"
_PRIVATE_HEADERS = [
    ("Content-Security-Policy", "frame-ancestors 'none'"),  # browsers apply it on top of the page's own
    ("X-Frame-Options", "DENY"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
]


def refuse(start_response: StartResponse, status: HTTPStatus, reason: str) -> list[bytes]:
    """In the form that the dashboard's pages show to the user."""
    headers = [("Content-Type", "application/json")]
    if status == HTTPStatus.UNAUTHORIZED:
        headers.append(("WWW-Authenticate", 'Basic realm="tune", charset="UTF-8"'))
    start_response(f"{status.value} {status.phrase}", headers)
    return [json.dumps({"reason": reason}).encode()]


def audience_of(environ: WSGIEnvironment) -> Audience:
    return "owner" if environ.get(_AUDIENCE) == "owner" else "guest"


def plain_name(host: str) -> str:
    return host.lower().removesuffix(".")


@dataclass(frozen=True)
class Gate:
    """Passes on the requests that use one of our names, come from our own pages and know any password.

    Without a password, the owner is whoever has the key: in a path that begins /key/KEY/, or in a cookie.
    """

    app: WSGIApplication
    names: frozenset[str]
    password: str | None
    key: str

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        cookies: list[tuple[str, str]] = []

        def start_privately(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            kept = [header for header in headers if not header[0].lower().startswith("access-control-")]
            return start_response(status, kept + _PRIVATE_HEADERS + cookies, exc_info)

        if not self._is_our_host(environ.get("HTTP_HOST", "")):
            reason = "The dashboard does not answer to this name. Start it with --allow-host NAME."
            return refuse(start_privately, HTTPStatus.FORBIDDEN, reason)
        if _comes_from_another_page(environ):
            return refuse(start_privately, HTTPStatus.FORBIDDEN, "Other web pages may not use the dashboard.")
        if self.password and not _gives_password(environ.get("HTTP_AUTHORIZATION", ""), self.password):
            reason = "Give the dashboard's password, with any user name."
            return refuse(start_privately, HTTPStatus.UNAUTHORIZED, reason)
        # A browser shares its cookies among a host's ports, on each of which a dashboard may run.
        cookie = f"tune-key-{environ['HTTP_HOST'].rpartition(':')[2].strip(']')}"
        given = re.findall(rf"(?:^|; *){re.escape(cookie)}=([^;]*)", environ.get("HTTP_COOKIE", ""))
        if link := _LINK.fullmatch(environ["PATH_INFO"]):
            environ["PATH_INFO"] = f"/{link['path']}"
            given.append(link["key"])
            if self._is_key(link["key"]):
                cookies.append(("Set-Cookie", f"{cookie}={self.key}; Path=/; HttpOnly; SameSite=Lax"))
            if "text/html" in environ.get("HTTP_ACCEPT", ""):  # The key leaves the address bar.
                query = environ.get("QUERY_STRING")
                place = quote(environ["PATH_INFO"], encoding="latin-1") + (f"?{query}" if query else "")
                start_privately("303 See Other", [("Location", place)])
                return []
        environ[_AUDIENCE] = "owner" if self.password or any(map(self._is_key, given)) else "guest"
        return self.app(environ, start_privately)

    def _is_key(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(), self.key.encode())

    def _is_our_host(self, header: str) -> bool:
        """A page can point its own DNS name at us and so count as our origin. It cannot do that with an address."""
        match = _HOST_HEADER.fullmatch(header)
        if match is None:
            return False
        host = match["ipv6"] or match["name"]
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return plain_name(host) in self.names
        return True


def _comes_from_another_page(environ: WSGIEnvironment) -> bool:
    site, origin = environ.get("HTTP_SEC_FETCH_SITE"), environ.get("HTTP_ORIGIN")
    if site == "same-origin":  # also behind a proxy that changes the Host header
        return False
    # Over plain HTTP, browsers send Sec-Fetch-Site to loopback only. They send Origin with every edit.
    if origin is not None and origin.partition("://")[2].lower() != environ["HTTP_HOST"].lower():
        return True
    follows_a_link = environ["REQUEST_METHOD"] == "GET" and environ.get("HTTP_SEC_FETCH_DEST") == "document"
    return site not in (None, "none") and not follows_a_link


def _gives_password(authorization: str, password: str) -> bool:
    scheme, _, encoded = authorization.partition(" ")
    try:
        given = base64.b64decode(encoded).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(given, os.fsencode(password))
