"""A throwaway S3 server on loopback: SeaweedFS, with made-up credentials."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.commands import find_tool
from tests.support.postgres import free_port

KEY, SECRET, BUCKET = "made-up-key", "made-up-secret", "agents"
INSTALL_HINT = "SeaweedFS's weed was not found. Install it, for example from conda-forge."


class S3:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="tune-s3-"))
        self.port = free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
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
