"""A scratch folder with the processes that a scenario starts in it."""

import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

PATIENCE_S = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def lines(name, start, end):
    return [f"2026-03-04T05:06:07Z {name} request={number}" for number in range(start, end)]


class Rig(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.log = self.enterContext(open(self.folder / "log", "a"))
        self.environment = os.environ | {"FISHWEIR_PASSWORD": "sesame", "FISHWEIR_TOKEN": "sesame"}

    def said(self):
        return (self.folder / "log").read_text()

    def eventually(self, holds):
        deadline = time.monotonic() + PATIENCE_S
        while not holds():
            self.assertLess(time.monotonic(), deadline, f"it never came about:\n{self.said()}")
            time.sleep(0.1)

    def append(self, name, texts):
        with open(self.folder / name, "a") as file:
            file.writelines(text + "\n" for text in texts)

    def spawn(self, *words):
        process = subprocess.Popen(words, cwd=self.folder, env=self.environment, stderr=self.log)
        self.addCleanup(self.kill, process)
        return process

    def start(self, *words):
        return self.spawn(os.environ["FISHWEIR"], "run", *words)

    def kill(self, process):
        process.kill()
        process.wait()

    def stop(self, process):
        process.terminate()
        self.assertEqual(process.wait(PATIENCE_S), 0, self.said())

    def fishweir(self, *words, status=0):
        command = [os.environ["FISHWEIR"], *words]
        ran = subprocess.run(
            command, cwd=self.folder, env=self.environment, capture_output=True, text=True, check=False
        )
        self.assertIn(ran.returncode, [ran.returncode if status is None else status], ran.stderr)
        self.assertNotIn("sesame", ran.stdout + ran.stderr)
        return ran

    def rows(self, *words):
        """The output of an inspecting command. There is none before the state is made."""
        return [json.loads(line) for line in self.fishweir(*words, "--json", status=None).stdout.splitlines()]

    def has(self, state, **counts):
        return any(counts.items() <= row.items() for row in self.rows("status", "--state", state))

    def has_noticed_an_outage(self, state):
        return any("trying again" in row["message"] for row in self.rows("notables", "--state", state))


class ClickHouse:
    def __init__(self, rig):
        self.rig, self.port = rig, free_port()
        self.folder = rig.folder / "clickhouse"
        self.folder.mkdir()
        self.url = f"clickhouse://ann@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        front = Path(__file__).with_name("clickhouse_front.py")
        self.process = self.rig.spawn(sys.executable, front, self.folder, str(self.port))
        self.rig.eventually(lambda: is_listening(self.port))

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)

    def lose_a_reply(self, cause, then):
        """Runs `then` once the insert that `cause` leads to is in the table, and its sender does not know."""
        (self.folder / "mute").touch()
        cause()
        self.rig.eventually((self.folder / "muted").exists)
        then()
        for name in ["mute", "muted"]:
            (self.folder / name).unlink()

    def query(self, sql):
        headers = {"Authorization": "Basic " + base64.b64encode(b"ann:sesame").decode()}
        url = f"http://127.0.0.1:{self.port}/?wait_end_of_query=1"
        with urllib.request.urlopen(urllib.request.Request(url, sql.encode(), headers)) as reply:
            return reply.read().decode().splitlines()
