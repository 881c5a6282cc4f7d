"""A throwaway PostgreSQL server, for tests and for the fleet scripts."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

USER = "tune"
PASSWORD = "s3cret-for-tests"
INSTALL_HINT = "PostgreSQL's server programs were not found. Install them: apt install postgresql"


def find_binaries():
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        folders.insert(0, Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip()))
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """`settings` go into postgresql.conf. Durability is off unless `durable`, which crash tests need."""

    def __init__(self, durable=False, binaries=None, **settings):
        self.binaries = binaries or find_binaries()
        if self.binaries is None:
            raise RuntimeError(INSTALL_HINT)
        self.port = settings.get("port") or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="tune-postgres-"))
        self.data = self.folder / "data"
        self.run_as = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        (self.folder / "password").write_text(PASSWORD)
        if self.run_as:
            shutil.chown(self.folder, self.run_as)
        self._run(
            "initdb", "-U", USER, "-A", "md5", "--pwfile=password", "-E", "UTF8", "--no-sync", "--locale=C"
        )
        defaults = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        defaults["fsync"] = "on" if durable else "off"
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in (defaults | settings).items())

    def _run(self, program, *arguments, check=True):
        command = [self.binaries / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.run_as, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=server.log")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}", check=False)

    def url(self, database, host="127.0.0.1", port=None):
        return f"postgresql://{USER}:{PASSWORD}@{host}:{port or self.port}/{database}"

    def sql(self, statement, database="postgres"):
        import psycopg2  # here, since scripts/check_image runs without it

        connection = psycopg2.connect(self.url(database))
        try:
            connection.autocommit = True
            with connection.cursor() as cursor:
                cursor.execute(statement)
                return cursor.fetchall() if cursor.description else None
        finally:
            connection.close()

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"tune_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def follow(self, primary):
        """Before it starts: become a standby of that server."""
        own_settings = (self.data / "postgresql.conf").read_text()
        shutil.rmtree(self.data)
        self._run(
            "pg_basebackup",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            f"--dbname={primary.url('postgres')}",
        )
        (self.data / "postgresql.conf").write_text(own_settings)
        return self

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def offer_tls(self):
        """Before it starts. Returns its certificate, which is for localhost and signed by itself."""
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        command = ["openssl", *request.split(), "-keyout", "server.key", "-out", "server.crt"]
        subprocess.run(command, cwd=self.data, user=self.run_as, check=True, capture_output=True)
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.write("ssl = on\n")
        return self.data / "server.crt"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop("immediate")
        shutil.rmtree(self.folder)


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


class PgBouncer:
    """In front of a server, with transaction pooling. `settings` go into its [pgbouncer] section."""

    def __init__(self, postgres, **settings):
        self.postgres, self.port = postgres, free_port()
        self.file = postgres.folder / f"pgbouncer-{self.port}.ini"
        (postgres.folder / "users.txt").write_text(f'"{USER}" "{PASSWORD}"\n')
        own = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
        }
        own |= {"auth_type": "md5", "auth_file": postgres.folder / "users.txt"}
        self.lines = [f"{name} = {value}" for name, value in (own | settings).items()]
        self.process = None
        self.point_at(postgres)

    def point_at(self, server):
        target = f"* = host=127.0.0.1 port={server.port}"
        self.file.write_text("\n".join(["[databases]", target, "[pgbouncer]", *self.lines, ""]))
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    def url_for(self, direct_url):
        return direct_url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def start(self):
        self.process = subprocess.Popen([find_pgbouncer(), "--quiet", self.file], user=self.postgres.run_as)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        raise RuntimeError("PgBouncer did not start.")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
