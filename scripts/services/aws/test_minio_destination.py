"""S3 as a destination, against a server that checks signatures, digests and conditions."""

import gzip
import json
import os
import random
import signal
import subprocess
import time
from typing import Any

import test_minio
from account import Account
from rig import lines


class Destination(Account):
    @classmethod
    def setUpClass(cls) -> None:
        test_minio.serve_minio(cls)

    def url(self, place: str, options: str = "") -> str:
        return f"s3://{place}?endpoint={self.endpoint}&region=us-east-1&{options}"

    def objects(self, bucket: str) -> dict[str, list[dict[str, Any]]]:
        s3 = self.client("s3")
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        bodies = {key: gzip.decompress(s3.get_object(Bucket=bucket, Key=key)["Body"].read()) for key in keys}
        return {key: [json.loads(line) for line in body.splitlines()] for key, body in bodies.items()}

    def test_kills_on_either_side_leave_each_event_in_one_version_of_one_object(self) -> None:
        s3, chance, expected = self.client("s3"), random.Random(1), []
        s3.create_bucket(Bucket="kills", ObjectLockEnabledForBucket=True)
        for turn in range(8):
            for name in "abc":
                texts = lines(name, turn * 3000, (turn + 1) * 3000)
                self.append(f"{name}.log", texts)
                expected += texts
            url = self.url("kills/{source}", f"roll_every=1s&roll_size={chance.randrange(100, 3000)}kB")
            count = s3.list_objects_v2(Bucket="kills")["KeyCount"]
            process = self.start("*.log", "--state", "state", "--to", url)
            # A frozen sender cannot commit the object that has just arrived.
            while s3.list_objects_v2(Bucket="kills")["KeyCount"] == count:
                self.assertIsNone(process.poll(), self.said())
            process.send_signal(signal.SIGSTOP)
            if turn % 4 == 3:
                self.restart_server()
                process.send_signal(signal.SIGCONT)
                time.sleep(chance.random())
            self.kill(process)
        self.fishweir("ingest", "*.log", "--state", "state", "--to", url)
        objects = self.objects("kills")
        found = [event["message"] for events in objects.values() for event in events]
        self.assertEqual(len(found), len(expected))
        self.assertTrue(sorted(found) == sorted(expected))
        self.assertEqual(len(s3.list_object_versions(Bucket="kills")["Versions"]), len(objects))

    def test_a_large_object_that_is_already_there_counts_as_delivered(self) -> None:
        self.client("s3").create_bucket(Bucket="large")
        chance = random.Random(2)
        self.append("app.log", [chance.randbytes(500).hex() for _ in range(8000)])
        self.fishweir("ingest", "app.log", "--state", "state")
        for _ in range(2):
            self.fishweir("replay", "--state", "state", "--to", self.url("large"))
        self.assertEqual([len(events) for events in self.objects("large").values()], [8000])

    def test_routed_events_under_awkward_values_are_read_back_the_same(self) -> None:
        self.client("s3").create_bucket(Bucket="back")
        users = ["ann", "../x", " ..", "a b+c%é?#&=*", "long" * 300, "", None, "left out"]
        self.append("app.log", [json.dumps({"user": user, "n": [1.50, {"a": "\n"}]}) for user in users])
        with open(self.folder / "app.log", "ab") as file:
            file.write(b"caf\xe9\n")
        condition = "user is null or user <> 'left out'"
        (self.folder / "secret").write_text(os.environ["AWS_SECRET_ACCESS_KEY"])
        (self.folder / "out.toml").write_text(f"""
            [[source]]
            paths = ["app.log"]
            parser = "json"
            [[destination]]
            url = "store"
            [[destination]]
            url = "s3://back/by user/{{user}}/{{time:%Y/%m}}"
            where = "{condition}"
            endpoint = "{self.endpoint}"
            region = "us-east-1"
            access_key_id = "{os.environ["AWS_ACCESS_KEY_ID"]}"
            secret_access_key = {{ file = "secret" }}
            compress = "zstd"
            roll_size = "1MB"
        """)
        self.fishweir("ingest", "--config", "out.toml", "--state", "first")
        self.configure("aws_s3", bucket="back", prefix="by user/")
        self.ingest()
        self.ingest()
        stored = self.fishweir("cat", "--state", "first", "--format", "json", "--where", condition).stdout
        before, after = [
            {event["id"]: event | {"received": None} for event in events}
            for events in [[json.loads(line) for line in stored.splitlines()], self.events()]
        ]
        self.assertEqual((len(self.events()), after), (len(users), before))
        raw = subprocess.check_output([os.environ["FISHWEIR"], "cat", "--state", self.folder / "state"])
        self.assertIn(b"caf\xe9\n", raw)

    def test_a_wrong_secret_or_bucket_is_named_and_the_events_wait(self) -> None:
        self.client("s3").create_bucket(Bucket="waiting")
        self.append("app.log", ["one"])
        ingest = ["ingest", "app.log", "--to"]
        said = self.fishweir(*ingest, self.url("absent"), "--state", "other", status=1).stderr
        self.assertIn("NoSuchBucket", said)
        self.environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "sesame-wrong"}
        said = self.fishweir(*ingest, self.url("waiting"), "--state", "state", status=1).stderr
        self.assertIn("SignatureDoesNotMatch", said)
        self.environment = os.environ
        self.fishweir(*ingest, self.url("waiting"), "--state", "state")
        self.assertEqual([len(events) for events in self.objects("waiting").values()], [1])
