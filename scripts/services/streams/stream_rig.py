"""What the scenarios of every streaming source share."""

import json
import subprocess

from rig import Rig, free_port, is_listening


class StreamRig(Rig):
    def setUp(self):
        super().setUp()
        ambient = ("AWS_", "GOOGLE_", "GCE_", "PUBSUB_")
        self.environment = {name: it for name, it in self.environment.items() if not name.startswith(ambient)}
        self.environment |= {"HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"}
        self.port = free_port()

    def serve(self, *words):
        process = subprocess.Popen(words, cwd=self.folder, stdout=self.log, stderr=self.log)
        self.addCleanup(self.kill, process)
        self.eventually(lambda: is_listening(self.port))
        return process

    def configure(self, table, **keys):
        """Gives the arguments that read `table` into the file `out`. Each value is TOML."""
        text = "".join(f"{key} = {value}\n" for key, value in keys.items())
        (self.folder / "config.toml").write_text(f"[[source]]\n[source.{table}]\n{text}")
        return ["--config", "config.toml", "--state", "state", "--to", "file:out", "--format", "json"]

    def events(self):
        out = self.folder / "out"
        return [json.loads(line) for line in out.read_text().split("\n")[:-1]] if out.exists() else []

    def texts(self):
        return [event["message"] for event in self.events()]

    def kill_in_mid_run(self, arguments, publish, texts, then=lambda: None):
        """Publishes `texts` in four parts, and kills the reader as soon as each of three begins to come out."""
        size = len(texts) // 4
        for part in range(3):
            publish(texts[part * size : (part + 1) * size])
            out = self.folder / "out"
            out.touch()
            before, process = out.stat().st_size, self.start(*arguments)
            self.eventually(lambda: out.stat().st_size > before)  # noqa: B023
            self.kill(process)
            then()
        publish(texts[3 * size :])

    def assert_each_has_one_id(self, texts):
        """Nothing is missing, and what repeats has the id that it had."""
        pairs = {(event["message"], event["id"]) for event in self.events()}
        self.assertEqual(sorted(text for text, _ in pairs), sorted(texts))
        self.assertEqual(len({it for _, it in pairs}), len(texts))

    def assert_one_error(self, arguments, words):
        said = self.fishweir("ingest", *arguments, status=1).stderr
        self.assertEqual(len([line for line in said.splitlines() if words in line]), 1, said)
