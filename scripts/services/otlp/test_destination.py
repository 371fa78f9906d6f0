"""`otlp://` as a destination. What it sends is decoded by OpenTelemetry's own messages."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from rig import PATIENCE_S, Rig, lines
from sdk import HEADERS, listen, records


class Backend:
    """Keeps each record with its resource and scope, and answers 503 while it `is_down`."""

    def __init__(self, rig: Rig) -> None:
        self.records: list[Any] = []
        self.calls: set[tuple[str, str | None]] = set()
        self.is_down, self.refusals = False, 0
        backend = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                is_down = backend.is_down
                if is_down:
                    backend.refusals += 1
                else:
                    backend.keep(
                        gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                    )
                    backend.calls.add((self.path, self.headers["X-Key"]))
                self.send_response(503 if is_down else 200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rig.addCleanup(server.server_close)
        rig.addCleanup(server.shutdown)
        self.address = f"127.0.0.1:{server.server_port}"

    def keep(self, body: bytes) -> None:
        self.records += [
            (resource.resource, resource.schema_url, scope.scope, scope.schema_url, record)
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in resource.scope_logs
            for record in scope.log_records
        ]


class Destination(Rig):
    def test_a_backend_gets_through_fishweir_what_it_would_get_from_the_sdk(self) -> None:
        direct, relayed, sent = Backend(self), Backend(self), records("a", 100)
        _, address = listen(self, "--to", f"otlp://{relayed.address}?concurrency=1")
        exporters: list[HttpExporter | GrpcExporter] = [
            HttpExporter(f"http://{direct.address}/v1/logs", timeout=PATIENCE_S),
            GrpcExporter(address, insecure=True, headers=HEADERS, timeout=PATIENCE_S),
        ]
        for exporter in exporters:
            exporter.export(sent)
            exporter.shutdown()
        self.eventually(lambda: len(relayed.records) >= len(sent))
        self.assertEqual(len(direct.records), len(sent))
        for got, wanted in zip(relayed.records, direct.records, strict=True):
            self.assertEqual(got, wanted)

    def test_a_route_and_a_rule_apply_and_a_header_comes_from_a_secret(self) -> None:
        backend = Backend(self)
        (self.folder / "config.toml").write_text(f"""
            [[rule]]
            set = {{ "resource.deployment.environment.name" = "prod" }}
            remove = ["resource.build", "user"]

            [[destination]]
            url = "otlp://{backend.address}/otlp/v1/logs"
            headers = {{ X-Key = {{ env = "FISHWEIR_PASSWORD" }} }}
            where = "severity_number >= 17"
        """)
        _, address = listen(self, "--config", "config.toml")
        HttpExporter(f"http://{address}/v1/logs", headers=HEADERS, timeout=PATIENCE_S).export(records("a"))
        self.eventually(lambda: self.has("state", read=2, delivered=1))
        [(resource, *_, record)] = backend.records
        keys = {attribute.key for attribute in [*resource.attributes, *record.attributes]}
        self.assertEqual(
            keys & {"deployment.environment.name", "build", "user"}, {"deployment.environment.name"}
        )
        self.assertEqual(backend.calls, {("/otlp/v1/logs", "sesame")})

    def test_nothing_is_lost_through_an_outage_and_a_kill_and_a_repeat_has_the_same_id(self) -> None:
        backend = Backend(self)
        words = ["app.log", "--state", "state", "--to", f"otlp://{backend.address}?request_size=16KiB"]
        self.append("app.log", lines("a", 0, 2000))
        process = self.start(*words)
        self.eventually(lambda: backend.records)
        backend.is_down = True
        self.append("app.log", lines("a", 2000, 4000))
        self.eventually(lambda: backend.refusals > 0)
        self.kill(process)
        backend.is_down = False
        self.start(*words)
        self.eventually(lambda: self.has("state", delivered=4000, queued=0))
        events = {(it.body.string_value, it.attributes[0].value.string_value) for *_, it in backend.records}
        self.assertEqual(sorted(text for text, _ in events), sorted(lines("a", 0, 4000)))
        self.assertEqual(len({uid for _, uid in events}), 4000)
