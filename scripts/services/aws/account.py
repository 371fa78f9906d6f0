"""A server on the loopback interface that stands in for AWS, and jobs that read from it."""

import functools
import json
import os
import subprocess
import tempfile
import time

import boto3
from rig import PATIENCE_S, Rig, free_port, is_listening

KEY, SECRET, REGION = "dummy-key", "sesame-secret", "us-east-1"

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
}


class Account(Rig):
    """A class's tests share one server."""

    @classmethod
    def serve(cls, command, **variables):
        port, folder = free_port(), cls.enterClassContext(tempfile.TemporaryDirectory())
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = os.environ | variables | {"HOME": folder}
        cls.port, cls.endpoint = port, f"http://127.0.0.1:{port}"
        launch = functools.partial(subprocess.Popen, command(port), cwd=folder, env=environment, **quiet)
        cls.launch = staticmethod(launch)
        cls.start_server()

    @classmethod
    def start_server(cls) -> None:
        cls.server, deadline = cls.launch(), time.monotonic() + PATIENCE_S
        cls.addClassCleanup(cls.server.wait)
        cls.addClassCleanup(cls.server.kill)
        while not is_listening(cls.port):
            assert cls.server.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.1)

    def restart_server(self) -> None:
        self.kill(self.server)
        self.start_server()

    def client(self, service):
        return boto3.client(service, endpoint_url=self.endpoint, region_name=REGION)

    def configure(self, table, source=None, **settings):
        def keys(values):
            return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())

        settings = {"endpoint": self.endpoint, "sts_endpoint": self.endpoint, "region": REGION} | settings
        text = f'[[source]]\nname = "job"\n{keys(source or {})}[source.{table}]\n{keys(settings)}'
        (self.folder / "job.toml").write_text(text)

    def ingest(self, status=0):
        return self.fishweir("ingest", "--config", "job.toml", "--state", "state", status=status)

    def events(self):
        stored = self.fishweir("cat", "--state", "state", "--format", "json").stdout
        return [json.loads(line) for line in stored.splitlines()]

    def holds(self, expected):
        """Each of `expected` is stored once, and nothing else is."""
        stored = self.fishweir("cat", "--state", "state").stdout.splitlines()
        self.assertEqual(len(stored), len(expected))
        self.assertTrue(sorted(stored) == sorted(expected))

    def kill_in_mid_run(self, total, times):
        """Kills runs as soon as each has committed more. The source needs a `limit`, so that none finishes."""

        def read():
            return sum(row["read"] for row in self.rows("status", "--state", "state"))

        for _ in range(times):
            before = read()
            process = self.spawn(os.environ["FISHWEIR"], "ingest", "--config", "job.toml", "--state", "state")
            self.eventually(lambda before=before: read() > before)
            self.kill(process)
        self.assertLess(read(), total)
