"""Pulsar, against pulsar-lite. Messages come from Apache's own client."""

import logging
import random
from pathlib import Path

import pulsar
import pulsar_lite
from rig import lines
from stream_rig import StreamRig

BROKER = Path(pulsar_lite.__file__).with_name("bin") / "pulsar-lite"


class Pulsar(StreamRig):
    def start_broker(self, partitions=0):
        # Its metrics would listen on every interface.
        (self.folder / "broker.toml").write_text(
            f"default_partitions = {partitions}\n[metrics]\nenabled = false\n"
        )
        words = ["--config", "broker.toml", "--addr", f"127.0.0.1:{self.port}", "--db-path", "broker.db"]
        return self.serve(BROKER, *words, "--log-level", "warn")

    def publish(self, texts, **settings):
        client = pulsar.Client(f"pulsar://127.0.0.1:{self.port}", logger=logging.getLogger("pulsar"))
        settings = {"batching_enabled": True, "block_if_queue_full": True} | settings
        producer, results = client.create_producer("persistent://public/default/logs", **settings), []
        for at, text in enumerate(texts):
            producer.send_async(
                text.encode(), lambda result, _: results.append(result), partition_key=str(at % 7)
            )
        producer.flush()
        self.eventually(lambda: len(results) == len(texts))
        client.close()
        self.assertEqual(set(results), {pulsar.Result.Ok})

    def arguments(self, **keys):
        url = f'"pulsar://127.0.0.1:{self.port}"'
        return self.configure("pulsar", service_url=url, topic='"logs"', lull='"1s"', **keys)

    def test_every_compression_and_chunks_are_read_in_order_and_once(self):
        self.start_broker()
        kinds, texts = pulsar.CompressionType, lines("app", 0, 5000)
        for at, kind in enumerate([kinds.NONE, kinds.LZ4, kinds.ZLib, kinds.ZSTD, kinds.SNAPPY]):
            self.publish(texts[at * 1000 : (at + 1) * 1000], compression_type=kind)
        texts.append(random.Random(1).randbytes(6_000_000).hex())
        self.publish(texts[-1:], batching_enabled=False, chunking_enabled=True, compression_type=kinds.ZSTD)
        for _ in range(2):
            self.fishweir("ingest", *self.arguments())
            self.assertTrue(self.texts() == texts)
        self.assertEqual(self.events()[3]["fields"], {"partition_key": "3"})

    def test_each_subscription_type_reads_every_partition(self):
        self.start_broker(partitions=3)
        texts, kinds = lines("app", 0, 300), ["exclusive", "failover", "shared", "key_shared"]
        self.publish(texts, batching_enabled=False)
        for kind in kinds:
            self.fishweir("ingest", *self.arguments(subscription=f'"{kind}"', subscription_type=f'"{kind}"'))
        self.assertEqual(sorted(self.texts()), sorted(texts * len(kinds)))

    def test_kills_in_mid_run_lose_nothing(self):
        brokers, texts = [self.start_broker()], lines("app", 0, 60_000)

        # pulsar-lite never lets go of a consumer whose connection was reset.
        def restart():
            self.kill(brokers.pop())
            brokers.append(self.start_broker())

        self.kill_in_mid_run(self.arguments(), self.publish, texts, then=restart)
        self.fishweir("ingest", *self.arguments())
        self.assert_each_has_one_id(texts)

    def test_reading_goes_on_after_the_broker_is_restarted(self):
        broker, texts = self.start_broker(), lines("app", 0, 20)
        process = self.start(*self.arguments())
        self.publish(texts[:10])
        self.eventually(lambda: len(self.texts()) == 10)
        self.kill(broker)
        self.eventually(lambda: self.has_noticed_an_outage("state"))
        self.start_broker()
        self.publish(texts[10:])
        self.eventually(lambda: set(self.texts()) == set(texts))
        self.stop(process)
