"""S3 by listing, against a server that checks signatures, ranges and conditions."""

import gzip
import io
import os

from account import KEY, SECRET, Account
from rig import lines


def text(texts):
    return "".join(line + "\n" for line in texts).encode()


def serve_minio(account: type[Account]) -> None:
    switches = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    account.serve(
        lambda port: [os.environ["MINIO"], "server", "--address", f"127.0.0.1:{port}", "data"],
        MINIO_ROOT_USER=KEY,
        MINIO_ROOT_PASSWORD=SECRET,
        **switches,
    )


class Minio(Account):
    @classmethod
    def setUpClass(cls):
        serve_minio(cls)

    def bucket(self, name, source=None, **settings):
        s3 = self.client("s3")
        s3.create_bucket(Bucket=name)
        self.configure("aws_s3", source, bucket=name, **settings)
        return s3, lambda key, body: s3.upload_fileobj(io.BytesIO(body), name, key)

    def test_awkward_late_grown_deleted_and_reset_keys(self):
        s3, put = self.bucket("keys", prefix="in a+b/")
        keys = [
            f"in a+b/{name}" for name in ["a b.log", "a+b.log", "100%25.log", "é?#&=<>'~*.log", "x=1/y.log"]
        ]
        for key in keys:
            put(key, text([key]))
        put("in a+b/folder/", b"")
        put("outside.log", b"outside\n")
        self.ingest()
        self.holds(keys)

        put("in a+b/0.gz", gzip.compress(b"late\n"))
        put(keys[0], text([keys[0], "grown"]))
        s3.delete_object(Bucket="keys", Key=keys[1])
        self.fishweir("offsets", "reset", "--yes", f"s3://keys/{keys[2]}", "--state", "state")
        self.ingest()
        self.holds([*keys, "late", "grown", keys[2]])
        rows = {row["file"]: row["status"] for row in self.rows("offsets", "--state", "state")}
        self.assertEqual(
            rows, {f"s3://keys/{key}": "COMPLETE" for key in ["in a+b/0.gz", keys[0], *keys[2:]]}
        )

    def test_more_keys_than_a_page_holds(self):
        s3, _ = self.bucket("pages")
        keys = [f"{number} a+b" for number in range(1010)]
        for key in keys:
            s3.put_object(Bucket="pages", Key=key, Body=key.encode())
        self.ingest()
        self.ingest()
        self.holds(keys)

    def test_kills_in_mid_object_lose_and_repeat_nothing(self):
        _, put = self.bucket("kills", {"limit": 20_000})
        plain, packed = lines("plain", 0, 220_000), lines("packed", 0, 100_000)
        records = [f'{{"eventID":"{number}"}}' for number in range(100_000)]
        # This one is large enough to be sent in parts.
        put("plain.log", text(plain))
        put("packed.gz", gzip.compress(text(packed), 1))
        put("trail.json.gz", gzip.compress(f'{{"Records":[{",".join(records)}]}}'.encode(), 1))
        self.kill_in_mid_run(420_000, times=4)
        self.assertTrue(
            any(0 < row["offset"] < row["size"] for row in self.rows("offsets", "--state", "state"))
        )
        self.configure("aws_s3", bucket="kills")
        self.ingest()
        self.holds(plain + packed + records)

    def test_a_wrong_secret_key_or_bucket_gives_one_error(self):
        self.bucket("refusals")
        for bucket, variables, code in [
            (
                "refusals",
                {"AWS_SECRET_ACCESS_KEY": "sesame-wrong"},
                "refused: HTTP 403: SignatureDoesNotMatch",
            ),
            ("refusals", {"AWS_ACCESS_KEY_ID": "nobody"}, "refused: HTTP 403: InvalidAccessKeyId"),
            ("absent", {}, "HTTP 404: NoSuchBucket"),
        ]:
            self.environment = os.environ | variables
            self.configure("aws_s3", bucket=bucket)
            said = self.ingest(status=1).stderr
            self.assertEqual((said.count(code), said.count("HTTP")), (1, 1), said)
