"""A throwaway S3 server on loopback: SeaweedFS, with made-up credentials."""

import contextlib
import http.server
import json
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.commands import find_tool
from tests.support.postgres import free_port

KEY, SECRET, BUCKET = "made-up-key", "made-up-secret", "agents"
INSTALL_HINT = "SeaweedFS's weed was not found. Install it, for example from conda-forge."


def _environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class S3:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tune-s3-"))
        self.port = free_port()
        self.environment = _environment(f"http://127.0.0.1:{self.port}")
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            config=Config(retries={"max_attempts": 0}),
        )

    def objects(self, prefix):
        listed = self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        return {item["Key"] for item in listed.get("Contents", ())}

    def unfinished_uploads(self, prefix):
        listed = self.client.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix)
        return {item["Key"] for item in listed.get("Uploads", ())}

    def __enter__(self):
        user = {
            "name": "tune",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        flags = {"dir": ".", "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        flags |= {"s3": "true", "s3.config": "users.json", "s3.port.iceberg": 0, "volume.max": 32}
        flags["master.electionTimeout"] = "500ms"  # or the first write waits 20 s
        for part in ("master", "volume", "filer", "s3"):
            flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        flags |= {f"{part}.localSocket": self.folder / f"{part}.sock" for part in ("filer", "s3")}
        flags["s3.port"] = self.port
        command = [find_tool("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        while self.process.poll() is None:
            try:
                self.client.create_bucket(Bucket=BUCKET)
                return self
            except (BotoCoreError, ClientError):
                time.sleep(0.2)
        raise RuntimeError(f"SeaweedFS did not start: {(self.folder / 'log').read_text()}")

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)


class _Plain(http.server.BaseHTTPRequestHandler):
    """It stores a request's body as it comes, and calls the removal of a missing key an error, as some stores do."""

    protocol_version = "HTTP/1.1"

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def refuse(self, status, code):
        self.answer(
            status, f"<Error><Code>{code}</Code><Message>{quote(self.path)}</Message></Error>".encode()
        )

    def do_PUT(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if not size:
                break
        self.server.objects[self.path] = body
        self.answer(200)

    def do_GET(self):
        if "?uploads" in self.path and not self.server.may_list:
            return self.refuse(403, "AccessDenied")
        if "?uploads" in self.path:
            return self.answer(200, b"<ListMultipartUploadsResult/>")
        if self.path not in self.server.objects:
            return self.refuse(404, "NoSuchKey")
        first, last = map(int, self.headers.get("Range", f"bytes=0-{2**40}")[6:].split("-"))
        return self.answer(200, self.server.objects[self.path][first : last + 1])

    do_HEAD = do_GET

    def do_DELETE(self):
        if self.path in self.server.protected:
            return self.refuse(403, "AccessDenied")
        return self.answer(204) if self.server.objects.pop(self.path, None) else self.refuse(404, "NoSuchKey")

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def plain_s3_over_https(folder):
    """A store that knows no trailing checksums, which boto3 sends only over HTTPS. It takes small files only."""
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s3 -keyout s3.key -out s3.crt"
    )
    command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "s3.crt", folder / "s3.key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Plain) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.objects, server.protected, server.may_list = {}, set(), True
        server.environment = _environment(f"https://127.0.0.1:{server.server_port}")
        server.environment["AWS_CA_BUNDLE"] = str(folder / "s3.crt")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
