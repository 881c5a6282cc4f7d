"""Run the dashboard on waitress until a signal ends it."""

import ipaddress
import logging
import os
import re
import secrets
import signal
import socket
import sys
import warnings
from collections.abc import Callable, Sequence

import waitress

from tune.core.errors import InputError
from tune.storage.connecting import open_database
from tune.web.access import Gate, plain_name
from tune.web.dashboard import Dashboard

log = logging.getLogger("tune")
PASSWORD_VARIABLE = "TUNE_DASHBOARD_PASSWORD"
CONNECTIONS = 4  # and as many threads, so that no request waits for a connection
MAX_REQUEST_BYTES = 1024 * 1024  # waitress stores a request's body before the password is checked


def serve(
    storage: str | None,
    host: str,
    port: int,
    *,
    allowed_hosts: Sequence[str],
    allow_edits: bool,
    password_optional: bool,
    announce: Callable[[str], None],
) -> None:
    """Call it from the main thread. `announce` is given the URL once requests are accepted."""
    for name in allowed_hosts:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise InputError(
                f"--allow-host takes a name such as tune.example.org, with no port, not {name!r}."
            )
    names = frozenset(map(plain_name, ["localhost", host, *allowed_hosts]))
    password = os.environ.get(PASSWORD_VARIABLE) or None
    key = secrets.token_hex(16)
    family, address = _resolve(host)
    if not (ipaddress.ip_address(address).is_loopback or password or password_optional):
        raise InputError(
            f"Other machines could reach a dashboard on {host}. Set {PASSWORD_VARIABLE}, "
            "or pass --no-password if something else guards the port."
        )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # waitress then lets open requests end
    _shorten_library_logs()
    with (
        _listen(family, address, port) as listener,
        open_database(storage, create=True, connections=CONNECTIONS) as db,
    ):
        server = waitress.create_server(
            Gate(Dashboard(db, allow_edits), names, password, key),
            sockets=[listener],
            threads=CONNECTIONS,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
        log.info(
            "The dashboard %s. %s. Ctrl-C ends it.",
            "allows edits" if allow_edits else "is read-only",
            f"It asks for the password in {PASSWORD_VARIABLE}"
            if password
            else "Without the key in this link it shows only scores",
        )
        shown = "localhost" if ipaddress.ip_address(address).is_unspecified else host
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}/"
        announce(url if password else f"{url}key/{key}/")
        server.run()


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    """The one address to listen on. IPv4 comes first, since containers often have no IPv6."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is not an address or a known name: {error}.") from error
    return min((family, str(address[0])) for family, _, _, _, address in found)


def _listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port} of {address}: {cause}. Choose another --port or --host."
        ) from error


class _FirstLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        summary, _, details = self.format(record).partition("\n")
        log.warning("%s", summary)
        log.debug("%s", details)


def _shorten_library_logs() -> None:
    """Both libraries log whole tracebacks, which are for --debug, and waitress logs every request that waits."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    warnings.filterwarnings(
        "ignore", module=r"optuna\.(importance|visualization)"
    )  # of ties and too few trials
    for name in ("waitress", "optuna_dashboard"):
        logging.getLogger(name).addHandler(_FirstLine())
