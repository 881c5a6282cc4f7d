"""Compose's postgres service without its image: its own entrypoint and command, on this machine's programs."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# These two stand in for the image's programs of the same names.
GOSU = """#!/bin/sh
shift
[ "$(id -u)" != 0 ] || set -- setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
exec "$@"
"""
ENTRYPOINT = """#!/bin/sh -e
[ "$(id -u)" != 0 ] || exec gosu postgres "$0" "$@"
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  printf '%s\\n' "$POSTGRES_PASSWORD" > initial
  initdb --username="$POSTGRES_USER" --pwfile=initial --auth=scram-sha-256 --encoding=UTF8 --locale=C --no-sync
  echo "CREATE DATABASE $POSTGRES_DB" | postgres --single postgres
fi
exec "$@" -c unix_socket_directories= -c listen_addresses=127.0.0.1
"""


class PostgresService:
    """Its two volumes are folders, which last from one `up` to the next."""

    def __init__(self, binaries, port):
        self.binaries, self.port = binaries, port
        self.folder = Path(tempfile.mkdtemp(prefix="tune-compose-"))
        self.secrets, self.log = self.folder / "secrets", self.folder / "log"
        self.secrets.mkdir()
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
        for name, script in (("gosu", GOSU), ("docker-entrypoint.sh", ENTRYPOINT)):
            (self.folder / name).write_text(script)
            (self.folder / name).chmod(0o755)
        self.process = None

    def up(self, service):
        """`service` is as `docker compose config` gives it. This returns once it is healthy."""
        words = [*service.get("entrypoint", ["docker-entrypoint.sh"]), *service["command"]]
        words = [word.replace("/secrets/", f"{self.secrets}/") for word in words]
        environment = service["environment"] | {
            "PATH": f"{self.folder}:{self.binaries}:/usr/bin:/bin",
            "PGDATA": str(self.folder / "data"),
            "PGPORT": str(self.port),
        }
        with self.log.open("a") as log:
            self.process = subprocess.Popen(words, env=environment, cwd=self.folder, stdout=log, stderr=log)
        while subprocess.run(
            service["healthcheck"]["test"][1:], env=environment, capture_output=True
        ).returncode:
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.1)

    def up_as_in_0_2_0(self, service):
        """That release ran the image's own entrypoint, with the password `tune`."""
        environment = service["environment"] | {"POSTGRES_PASSWORD": "tune"}
        self.up(service | {"entrypoint": ["docker-entrypoint.sh"], "environment": environment})

    def down(self):
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()

    def url(self):
        return (self.secrets / "url").read_text().strip()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.down()
        shutil.rmtree(self.folder)
