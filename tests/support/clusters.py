"""A throwaway Slurm of one node, and a Kubernetes API server with no node. Both listen on loopback only."""

import contextlib
import getpass
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import find_tool, wait_for
from tests.support.postgres import free_port


def find_daemon(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


@contextlib.contextmanager
def _daemons():
    """A folder, and a function that starts a program there until the block ends."""
    with tempfile.TemporaryDirectory(prefix="tune-cluster-") as name, contextlib.ExitStack() as running:

        def start(program, *arguments, env=None):
            with Path(name, f"{Path(program).name}.log").open("w") as log:
                process = subprocess.Popen([program, *arguments], cwd=name, env=env, stdout=log, stderr=log)
            running.callback(process.wait)
            running.callback(process.kill)

        yield Path(name), start


def _runner(find, environment):
    def run(program, *arguments, check=True, env=None):
        command = [find(program), *map(str, arguments)]
        done = subprocess.run(command, env=environment | (env or {}), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    return run


@contextlib.contextmanager
def slurm():
    """Gives a function that runs one of Slurm's commands against it."""
    with _daemons() as (folder, start):
        user, socket = getpass.getuser(), folder / "munge.socket"
        settings = {
            "ClusterName": "tune",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": user,
            "SlurmdUser": user,
            "AuthInfo": f"socket={socket},cred_expire=5",  # a requeued job waits that long
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": folder,
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SchedulerParameters": "sched_interval=1",
            "NodeName": "node NodeHostname=localhost NodeAddr=127.0.0.1",
            "PartitionName": "all Nodes=node Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        folder.chmod(0o755)  # munged insists that everyone can reach its socket
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        start(find_daemon("munged"), "--foreground", f"--socket={socket}", *files)
        wait_for(socket.exists)
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        start(find_daemon("slurmctld"), "-D", env=environment)
        start(find_daemon("slurmd"), "-D", "-N", "node", env=environment)
        run = _runner(shutil.which, environment)
        wait_for(lambda: run("sinfo", "--noheader", "--format=%T", check=False) == "idle")
        try:
            yield run
        finally:
            run("scancel", "--full", "--signal=KILL", "--partition=all", check=False)


@contextlib.contextmanager
def kubernetes():
    """Gives a function that runs kubectl against it."""
    with _daemons() as (folder, start):
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port, token = free_port(), secrets.token_hex()
        addresses = [f"--{kind}-client-urls={etcd}" for kind in ("listen", "advertise")]
        addresses += [f"--{kind}-peer-urls={peer}" for kind in ("listen", "initial-advertise")]
        start(find_tool("etcd"), *addresses, f"--initial-cluster=default={peer}", "--unsafe-no-fsync")
        subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True, capture_output=True)
        (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        flags = {"etcd-servers": etcd, "secure-port": port, "cert-dir": ".", "token-auth-file": "tokens"}
        flags |= {
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
        }
        flags |= {f"service-account-{kind}": "key" for kind in ("key-file", "signing-key-file", "issuer")}
        start(find_tool("kube-apiserver"), *(f"--{name}={value}" for name, value in flags.items()))
        run = _runner(find_tool, {"HOME": str(folder)})
        access = [f"--server=https://127.0.0.1:{port}", f"--token={token}"]
        access.append(f"--certificate-authority={folder}/apiserver.crt")

        def kubectl(*arguments, check=True):
            return run("kubectl", *access, *arguments, check=check)

        wait_for(lambda: kubectl("get", "--raw=/readyz", check=False) == "ok")
        yield kubectl
