"""Kinesis, against kinesalite. Records are aggregated by AWS's own library."""

import gzip
import json
import os

import botocore.config
import botocore.session
from aws_kinesis_agg.aggregator import RecordAggregator
from rig import lines
from stream_rig import StreamRig

# Its own command listens on every interface.
SERVER = (
    "require(process.argv[1])({createStreamMs: 0, updateStreamMs: 0}).listen(+process.argv[2], '127.0.0.1')"
)


class Kinesis(StreamRig):
    def setUp(self):
        super().setUp()
        self.serve("node", "-e", SERVER, os.environ["KINESALITE"], str(self.port))
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = botocore.session.get_session().create_client(
            "kinesis",
            region_name="us-east-1",
            endpoint_url=self.url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
            config=botocore.config.Config(proxies={}, defaults_mode="legacy"),
        )
        self.addCleanup(self.client.close)
        self.change(self.client.create_stream, ShardCount=1)

    def change(self, call, **more):
        call(StreamName="logs", **more)
        summary = self.client.describe_stream_summary
        self.eventually(
            lambda: summary(StreamName="logs")["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE"
        )

    def arguments(self, stream="logs", **more):
        keys = {"access_key_id": '"dummy"', "secret_access_key": '{ env = "FISHWEIR_PASSWORD" }'} | more
        return self.configure(
            "aws_kinesis", stream=f'"{stream}"', region='"us-east-1"', endpoint=f'"{self.url}"', **keys
        )

    def put(self, texts):
        records = [{"Data": text, "PartitionKey": str(at)} for at, text in enumerate(texts)]
        self.client.put_records(StreamName="logs", Records=records)

    def put_aggregated(self, texts):
        aggregator = RecordAggregator()
        packed = [aggregator.add_user_record("web1", text) for text in texts] + [aggregator.clear_and_get()]
        self.put([record.get_contents()[2] for record in packed if record])

    def test_parents_come_first_through_a_split_and_a_merge(self):
        texts, shard = lines("app", 0, 300), "shardId-00000000000{}".format
        self.put(texts[:100])
        self.change(self.client.split_shard, ShardToSplit=shard(0), NewStartingHashKey=str(2**127))
        self.put(texts[100:200])
        self.change(self.client.merge_shards, ShardToMerge=shard(1), AdjacentShardToMerge=shard(2))
        self.put(texts[200:])
        self.fishweir("ingest", *self.arguments())
        read = self.texts()
        self.assertEqual(
            (read[:100], sorted(read[100:200]), read[200:]), (texts[:100], texts[100:200], texts[200:])
        )
        self.fishweir("ingest", *self.arguments())
        self.assertEqual(self.texts(), read)

    def test_the_filter_drops_what_a_producer_with_an_old_map_of_the_shards_sends_twice(self):
        self.change(
            self.client.split_shard, ShardToSplit="shardId-000000000000", NewStartingHashKey=str(2**127)
        )
        for records in [[("low", 1), ("high", 2**127)], [("high", 2**127)]]:
            aggregator = RecordAggregator()
            for text, hash_key in records:
                aggregator.add_user_record("web1", text, str(hash_key))
            key, hash_key, data = aggregator.clear_and_get().get_contents()
            self.client.put_record(StreamName="logs", PartitionKey=key, ExplicitHashKey=hash_key, Data=data)
        self.fishweir("ingest", *self.arguments(hash_range_filter="true"))
        self.assertEqual(sorted(self.texts()), ["high", "low"])

    def test_kills_in_mid_run_lose_and_repeat_nothing(self):
        texts = lines("app", 0, 80_000)
        self.kill_in_mid_run(self.arguments(), self.put_aggregated, texts)
        self.fishweir("ingest", *self.arguments())
        self.assertTrue(self.texts() == texts)
        self.assert_each_has_one_id(texts)

    def test_cloudwatch_logs_are_followed_until_a_clean_stop(self):
        process = self.start(*self.arguments())
        events = [{"id": "1", "timestamp": 1_700_000_000_000, "message": "started"}]
        names = {"owner": "123456789012", "logGroup": "/app", "logStream": "web1"}
        self.put(
            [gzip.compress(json.dumps({"messageType": "DATA_MESSAGE", "logEvents": events} | names).encode())]
        )
        self.eventually(self.events)
        self.stop(process)
        [event] = self.events()
        self.assertEqual(
            (event["source"], event["fields"]["log_stream"], event["message"]), ("/app", "web1", "started")
        )

    def test_a_missing_stream_is_one_clear_error(self):
        self.assert_one_error(self.arguments("typo"), "ResourceNotFoundException")
