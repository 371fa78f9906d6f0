"""Pub/Sub, against Google's emulator."""

import base64
import json
import os
import urllib.request

from rig import lines
from stream_rig import StreamRig


class PubSub(StreamRig):
    def call(self, method, path, body):
        url, headers = f"{self.url}/v1/projects/p/{path}", {"Content-Type": "application/json"}
        urllib.request.urlopen(
            urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
        ).close()

    def publish(self, texts):
        messages = [
            {"data": base64.b64encode(it.encode()).decode(), "attributes": {"env": "test"}} for it in texts
        ]
        self.call("POST", "topics/logs:publish", {"messages": messages})

    def arguments(self, subscription="logs"):
        names = {"project": '"p"', "subscription": f'"{subscription}"'}
        return self.configure("google_pubsub", endpoint=f'"{self.url}"', lull='"1s"', **names)

    # It is one scenario because the emulator is slow to start.
    def test_a_backlog_is_read_once_and_kills_in_mid_run_lose_nothing(self):
        self.url, texts = f"http://127.0.0.1:{self.port}", lines("app", 0, 4500)
        self.serve(os.environ["PUBSUB_EMULATOR"], "--host=127.0.0.1", f"--port={self.port}")
        self.call("PUT", "topics/logs", {})
        self.call("PUT", "subscriptions/logs", {"topic": "projects/p/topics/logs"})
        self.assert_one_error(self.arguments("typo"), "HTTP 404")

        self.publish(texts[:500])
        self.fishweir("ingest", *self.arguments())
        self.assertEqual(sorted(self.texts()), sorted(texts[:500]))
        self.assertEqual(self.events()[0]["fields"], {"env": "test"})

        self.kill_in_mid_run(self.arguments(), self.publish, texts[500:])
        # What a dead reader had comes again when its deadline passes.
        process = self.start(*self.arguments())
        self.eventually(lambda: set(self.texts()) == set(texts))
        self.stop(process)
        self.assert_each_has_one_id(texts)
        self.assertEqual(len([text for text in self.texts() if text in set(texts[:500])]), 500)
