"""Against librdkafka's mock cluster, which keeps five megabytes of each partition."""

import ctypes
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from rig import PATIENCE_S, ClickHouse, Rig, lines

PARTITIONS = 4
SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
GROUP = "group=workers&session.timeout.ms=6000&heartbeat.interval.ms=500"


class Cluster:
    def __init__(self, rig):
        self.library = library = ctypes.CDLL(os.environ["LIBRDKAFKA"])
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        client = ctypes.c_void_p(library.rd_kafka_new(0, None, None, ctypes.c_size_t(0)))
        self.mock = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(client, 1))
        rig.addCleanup(library.rd_kafka_mock_cluster_destroy, self.mock)
        library.rd_kafka_mock_topic_create(self.mock, b"logs", PARTITIONS, 1)
        self.address = library.rd_kafka_mock_cluster_bootstraps(self.mock).decode()
        self.url = f"kafka://{self.address}/logs"

    def stop(self):
        self.library.rd_kafka_mock_broker_set_down(self.mock, 1)

    def start(self):
        self.library.rd_kafka_mock_broker_set_up(self.mock, 1)

    def records(self):
        settings = {"bootstrap.servers": self.address, "group.id": "reader", "enable.partition.eof": True}
        consumer, ends = Consumer(settings), 0
        consumer.assign([TopicPartition("logs", it, OFFSET_BEGINNING) for it in range(PARTITIONS)])
        while ends < PARTITIONS:
            record = consumer.poll(PATIENCE_S)
            if record.error():
                ends += 1
            else:
                yield record
        consumer.close()


class Gate(socketserver.ThreadingTCPServer):
    """TLS and SASL PLAIN, which the mock lacks, in front of `cluster`."""

    daemon_threads = True

    def __init__(self, rig, cluster):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.broker_port = self.server_address[1], int(cluster.address.rsplit(":", 1)[1])
        self.credentials = None
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=gate -addext subjectAltName=IP:127.0.0.1"
        words = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem"]
        subprocess.run(words, cwd=rig.folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(rig.folder / "cert.pem", rig.folder / "key.pem")
        cluster.library.rd_kafka_mock_broker_set_host_port(cluster.mock, 1, b"127.0.0.1", self.port)
        cluster.library.rd_kafka_mock_set_apiversion(cluster.mock, API_VERSIONS, 0, 2)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        rig.addCleanup(self.server_close)
        rig.addCleanup(self.shutdown)

    def handle_error(self, request, address):
        """Clients hang up without a word."""

    def finish_request(self, request, address):
        def frame(stream):
            return stream.read(struct.unpack(">i", stream.read(4))[0])

        client = self.tls.wrap_socket(request, server_side=True)
        with client, socket.create_connection(("127.0.0.1", self.broker_port)) as broker:
            requests, replies = client.makefile("rb"), broker.makefile("rb")
            while True:
                message = frame(requests)
                key, correlation = struct.unpack(">h", message[:2])[0], message[4:8]
                if key == SASL_HANDSHAKE:
                    reply = correlation + struct.pack(">hih", 0, 1, 5) + b"PLAIN"
                elif key == SASL_AUTHENTICATE:
                    error = 0 if message.endswith(self.credentials) else 58
                    reply = correlation + struct.pack(">hhi", error, -1, 0)
                else:
                    broker.sendall(struct.pack(">i", len(message)) + message)
                    reply = frame(replies)
                if key == API_VERSIONS and reply[4:6] == bytes(2):
                    count = struct.unpack(">i", reply[6:10])[0] + 2
                    ours = struct.pack(">i6h", count, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
                    reply = reply[:6] + ours + reply[10:]
                client.sendall(struct.pack(">i", len(reply)) + reply)


class Kafka(Rig):
    def test_tls_and_sasl_work_from_a_url_and_from_a_connection_string(self):
        cluster = Cluster(self)
        azure = Producer({"bootstrap.servers": cluster.address})
        azure.produce("logs", '{"records": [{"n": 1}, {"n": 2}]}')
        self.assertEqual(azure.flush(PATIENCE_S), 0)
        del azure
        gate = Gate(self, cluster)
        self.append("app.log", lines("app", 0, 100))
        words = ["ingest", "app.log", "--state", "out", "--to"]
        url = f"kafka+tls://ann@127.0.0.1:{gate.port}/logs?ca=cert.pem"
        gate.credentials = b"\0ann\0another"
        self.assertIn("SASL authentication error", self.fishweir(*words, url, status=1).stderr)
        gate.credentials = b"\0ann\0sesame"
        self.fishweir(*words, url)

        string = f"Endpoint=sb://127.0.0.1:{gate.port}/;SharedAccessKey=sesame;EntityPath=logs"
        self.environment["FISHWEIR_CONNECTION_STRING"] = string
        gate.credentials = f"\0$ConnectionString\0{string}".encode()
        read = self.fishweir("ingest", "eventhubs://?ca=cert.pem", "--state", "in", "--to", "-").stdout
        by_kind = sorted(read.splitlines(), key=lambda line: line.startswith("{"))
        self.assertEqual(by_kind, [*lines("app", 0, 100), '{"n": 1}', '{"n": 2}'])

    def test_nothing_is_lost_when_the_broker_stops_or_fishweir_is_killed(self):
        cluster = Cluster(self)
        words = ["app.log", "--state", "state", "--host", "web1", "--to", cluster.url]

        def is_past(events):
            return any(row["delivered"] > events for row in self.rows("status", "--state", "state"))

        self.append("app.log", lines("app", 0, 20_000))
        running = self.start(*words)
        self.eventually(lambda: is_past(0))
        cluster.stop()
        self.append("app.log", lines("app", 20_000, 50_000))
        self.eventually(lambda: self.has_noticed_an_outage("state") and self.has("state", read=50_000))
        cluster.start()
        self.eventually(lambda: is_past(20_000))
        self.kill(running)
        self.append("app.log", lines("app", 50_000, 60_000))
        self.fishweir("ingest", *words)

        records = list(cluster.records())
        self.assertTrue({it.value().decode() for it in records} == set(lines("app", 0, 60_000)))
        self.assertEqual(len({(it.key(), it.partition()) for it in records}), 1)
        headers = dict(records[0].headers())
        self.assertEqual((headers["fw_id"], headers["fw_host"]), (records[0].key() + b"-0", b"web1"))

    def test_two_collectors_and_two_workers_lose_nothing_when_a_worker_dies_for_good(self):
        cluster, server = Cluster(self), ClickHouse(self)
        names = [f"{collector}{number}.log" for collector in "ab" for number in range(16)]
        written = 0

        def write():
            nonlocal written
            for name in names:
                self.append(name, lines(name, written, written + 100))
            written += 100

        def is_all_there():
            return server.query("SELECT uniqExact(id), uniqExact(message) FROM logs") == [
                f"{written * len(names)}\t{written * len(names)}"
            ]

        def has_delivered(state):
            return any(row["delivered"] for row in self.rows("status", "--state", state))

        write()
        collectors = [self.start(f"{it}*.log", "--state", it, "--to", cluster.url) for it in "ab"]
        source, table = f"{cluster.url}?{GROUP}", f"{server.url}/logs?create=true&linger=200ms"
        doomed = self.start(source, "--state", "doomed", "--to", table)
        self.eventually(lambda: has_delivered("doomed") and is_all_there())
        survivor = self.start(source, "--state", "survivor", "--to", table)
        self.eventually(lambda: self.rows("status", "--state", "survivor"))

        # It dies with events in its queue that ClickHouse never saw.
        def read(state):
            return self.rows("status", "--state", state)[0]["read"]

        self.eventually(lambda: read("survivor") or write() or self.eventually(is_all_there))
        self.eventually(is_all_there)
        server.stop()
        before = read("doomed")
        write()
        self.eventually(lambda: read("doomed") > before)
        self.kill(doomed)
        server.start()
        write()
        self.eventually(is_all_there)
        for process in [*collectors, survivor]:
            self.stop(process)
