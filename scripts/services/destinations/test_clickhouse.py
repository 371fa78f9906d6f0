import json

from rig import ClickHouse, Rig, lines

WINDOW = "SETTINGS non_replicated_deduplication_window = 100"


class Destination(Rig):
    def setUp(self):
        super().setUp()
        self.server = ClickHouse(self)

    def ingest(self, table, *words, status=0):
        to = f"{self.server.url}/{table}"
        return self.fishweir("ingest", "app.log", "--state", table[:5], "--to", to, *words, status=status)

    def test_no_row_is_lost_or_repeated_when_either_end_goes_down(self):
        words = ["app.log", "--state", "state", "--to", f"{self.server.url}/logs?create=true&linger=100ms"]
        self.append("app.log", lines("app", 0, 1000))
        running = self.start(*words)
        self.eventually(lambda: self.has("state", delivered=1000))

        # Each time more events follow, which a retry must not take into the same insert.
        self.server.lose_a_reply(lambda: self.append("app.log", lines("app", 1000, 40_000)), self.server.stop)
        self.append("app.log", lines("app", 40_000, 50_000))
        self.eventually(lambda: self.has_noticed_an_outage("state") and self.has("state", read=50_000))
        self.server.start()
        self.eventually(lambda: self.has("state", delivered=50_000))

        self.server.lose_a_reply(lambda: self.append("app.log", lines("app", 50_000, 90_000)), running.kill)
        running.wait()
        self.append("app.log", lines("app", 90_000, 100_000))
        self.fishweir("ingest", *words)
        stored = self.server.query("SELECT message FROM logs ORDER BY position")
        self.assertTrue(stored == lines("app", 0, 100_000), len(stored))
        self.assertNotIn("deduplicate", self.said())

    def test_a_row_has_all_of_its_event_and_a_replay_is_not_taken_for_a_retry(self):
        self.append("app.log", ['{"time":"2026-03-04T05:06:07.123456789Z","user":"café","status":200}'])
        self.ingest("logs?create=true", "--parser", "json", "--to", "store")
        event = json.loads(self.fishweir("cat", "--state", "logs?", "--format", "json").stdout)
        [row] = map(json.loads, self.server.query("SELECT *, id FROM logs FORMAT JSONEachRow"))
        for key in ["host", "source", "sourcetype", "index", "message", "id"]:
            self.assertEqual(row[key], event[key])
        self.assertEqual(row["time"], "2026-03-04 05:06:07.123456789")
        self.assertEqual((row["fields"]["user"], row["fields"]["status"]), ("café", "200"))
        self.fishweir("replay", "--state", "logs?", "--to", f"{self.server.url}/logs")
        self.assertEqual(self.server.query("SELECT count() FROM logs"), ["2"])

    def test_hundreds_of_sources_in_one_batch_keep_their_names(self):
        for number in range(300):
            self.append(f"{number}.txt", [f"{number}.txt"])
        self.fishweir("ingest", "*.txt", "--state", "state", "--to", f"{self.server.url}/logs?create=true")
        matching = "SELECT countIf(endsWith(source, concat('/', message))) FROM logs"
        self.assertEqual(self.server.query(matching), ["300"])

    def test_a_table_of_ones_own_is_checked_and_its_constraints_set_rows_aside(self):
        self.server.query(
            "CREATE TABLE `my logs` (at DateTime, `the text` String, machine String,"
            " CONSTRAINT fine CHECK NOT endsWith(`the text`, '=13')) ENGINE = MergeTree ORDER BY at"
        )
        self.append("app.log", lines("app", 0, 20))
        self.assertIn("no such table", self.ingest("other", status=1).stderr)
        self.assertIn("no column `time`", self.ingest("my%20logs", status=1).stderr)
        absent = ["received", "source", "sourcetype", "index", "fields", "stream", "position", "flags"]
        columns = [
            "time = 'at'",
            "message = 'the text'",
            "host = 'machine'",
            *(f"{it} = ''" for it in absent),
        ]
        url = f"url = '{self.server.url}/default/my%20logs'"
        self.append("own.toml", ["[[destination]]", url, "[destination.columns]", *columns])
        said = self.fishweir("ingest", "app.log", "--state", "own", "-v", "-c", "own.toml", status=1).stderr
        self.assertIn("does not deduplicate", said)
        self.assertIn("VIOLATED_CONSTRAINT", said)
        self.assertEqual(
            self.server.query("SELECT count(), uniqExact(`the text`) FROM `my logs`"), ["19\t19"]
        )

    def own_table(self, name, definition):
        """Makes a table with the one column `message`, and gives the words that read app.log into it."""
        self.server.query(f"CREATE TABLE {name} ({definition}) ENGINE = MergeTree ORDER BY tuple() {WINDOW}")
        absent = ["time", "received", "host", "source", "sourcetype", "index", "fields", "stream", "position"]
        columns = [f"{it} = ''" for it in [*absent, "flags"]]
        url = f"url = '{self.server.url}/{name}?linger=100ms'"
        self.append(f"{name}.toml", ["[[destination]]", url, "[destination.columns]", *columns])
        return ["app.log", "--state", name, "-c", f"{name}.toml"]

    def test_a_row_is_set_aside_whatever_code_the_engine_gives_for_it(self):
        cases = {
            "CANNOT_PARSE_BOOL": ("message Bool", "true", "private"),
            "CANNOT_READ_ARRAY_FROM_TEXT": ("message Array(UInt8)", "[1]", "[1 private"),
            "CANNOT_PARSE_INPUT_ASSERTION_FAILED": ("message Tuple(UInt8)", "(1)", "private"),
            "INCORRECT_DATA": ("message JSON", '{"a":1}', "private"),
            "ILLEGAL_DIVISION": (
                "message String, n Int64 DEFAULT intDiv(1, length(message) - 7)",
                "a",
                "private",
            ),
            # This code is in neither of fishweir's lists.
            "CANNOT_COMPILE_REGEXP": ("message String, n UInt8 DEFAULT match('a', message)", "a", "(private"),
        }
        for name, (definition, good, bad) in cases.items():
            with self.subTest(name):
                (self.folder / "app.log").unlink(missing_ok=True)
                self.append("app.log", [good] * 5 + [bad] + [good] * 4)
                said = self.fishweir("ingest", *self.own_table(name, definition), status=1).stderr
                self.assertRegex(said, rf"rejected 1 events for good \(error \d+, {name}\)")
                self.assertNotIn("private", said)
                self.assertEqual(self.server.query(f"SELECT count() FROM {name}"), ["9"])

    def test_a_row_is_set_aside_from_the_default_table_too(self):
        self.append("app.log", lines("app", 0, 1))
        self.ingest("logs?create=true")
        self.server.query("ALTER TABLE logs ADD CONSTRAINT fine CHECK NOT endsWith(message, '=13')")
        self.append("app.log", lines("app", 1, 20))
        self.assertIn("rejected 1 events", self.ingest("logs?create=true", status=1).stderr)
        self.assertEqual(self.server.query("SELECT count() FROM logs"), ["19"])

    def test_a_table_that_can_take_no_row_holds_them_all_back_and_says_why(self):
        self.append("app.log", ["one", "two"])
        words = self.own_table("wrong", "message String")
        self.server.query("CREATE TABLE gone (message String) ENGINE = MergeTree ORDER BY tuple()")
        self.server.query("CREATE MATERIALIZED VIEW copying TO gone AS SELECT message FROM wrong")
        self.server.query("DROP TABLE gone")
        said = self.fishweir("ingest", *words, status=1).stderr
        self.assertIn("gone", said)
        self.assertNotIn("rejected", said)
        self.assertTrue(self.has("wrong", queued=2), said)

    def test_a_retry_is_not_counted_twice_by_a_materialized_view(self):
        words = self.own_table("logs", "message String")
        self.server.query(
            f"CREATE TABLE counts (n UInt64) ENGINE = SummingMergeTree ORDER BY tuple() {WINDOW}"
        )
        self.server.query("CREATE MATERIALIZED VIEW counting TO counts AS SELECT count() AS n FROM logs")
        # The default before 26.2.
        self.server.query("SET deduplicate_blocks_in_dependent_materialized_views = 0")
        self.append("app.log", lines("app", 0, 10))
        running = self.start(*words)
        self.eventually(lambda: self.has("logs", delivered=10))
        self.server.lose_a_reply(lambda: self.append("app.log", lines("app", 10, 20)), running.kill)
        running.wait()
        self.fishweir("ingest", *words)
        self.assertEqual(
            self.server.query("SELECT (SELECT count() FROM logs), sum(n) FROM counts"), ["20\t20"]
        )
        self.assertNotIn("retry", self.said())

        self.server.query("ALTER TABLE counts RESET SETTING non_replicated_deduplication_window")
        self.assertRegex(self.fishweir("ingest", "-v", *words).stderr, r"writes to \w+\.counts, which can")
        self.server.query("DROP VIEW counting")
        self.server.query("CREATE DATABASE views ENGINE = Atomic")
        self.server.query(
            "CREATE MATERIALIZED VIEW views.own ENGINE = MergeTree ORDER BY message AS FROM logs SELECT *"
        )
        self.assertIn("..inner", self.fishweir("ingest", "-v", *words).stderr)


class Feeds(Rig):
    def feed(self, name):
        rows = self.rows("feeds", "-c", "watch.toml")
        return next((row for row in rows if row["name"] == name), {})

    def test_a_feed_that_others_deliver_goes_through_tracker_health_tracker_and_inspector(self):
        server = ClickHouse(self)
        server.query(
            "CREATE TABLE otel (at DateTime64(3), seen DateTime, service LowCardinality(Nullable(String)),"
            " labels Map(String, String)) ENGINE = MergeTree ORDER BY at"
        )

        def deliver(age_s):
            values = rf"now() - {age_s}, now(), 'o\'hara:\\pay', map('host.name', 'web1')"
            server.query(f"INSERT INTO otel SELECT {values}")

        self.append(
            "watch.toml",
            [
                "state = 'state'",
                f"[feed_store]\nurl = '{server.url}/otel'",
                "[feed_store.columns]\ntime = 'at'\nreceived = 'seen'\nsourcetype = 'service'\nindex = ''",
                "host = \"labels['host.name']\"",
                "[feeds]\ncheck_every = '1s'\nhealth_every = '1s'\nsource_delay = '1h'",
                "inspector = { first_every = '1s' }",
                "tracker = [{ every = '1s', event_past = '2h' }]",
            ],
        )
        name = "main:o'hara:\\pay"
        deliver(7000)
        running = self.start("-c", "watch.toml")
        self.eventually(lambda: self.feed(name).get("tracker_runtime") and self.feed("web1"))
        self.assertEqual((self.feed(name)["state"], self.feed(name)["tier"]), ("red", None))
        self.stop(running)

        # With a shorter range the tracker no longer sees it, and only the inspector can find the next event.
        config = self.folder / "watch.toml"
        config.write_text(config.read_text().replace("'2h'", "'10m'"))
        running = self.start("-c", "watch.toml")
        self.eventually(
            lambda: self.feed(name)["tracker_health_runtime"] and self.feed(name)["tier"] == "24h"
        )
        deliver(1800)
        self.eventually(lambda: self.feed(name)["delay_s"] < 3600)
        self.assertEqual(self.feed(name)["tier"], "24h")
        deliver(0)
        self.eventually(lambda: (self.feed(name)["state"], self.feed(name)["tier"]) == ("green", None))
        self.stop(running)
