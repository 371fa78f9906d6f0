"""The SDK's exporters, and bare gRPC calls, against `otlp://`."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter as HttpExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.sdk.logs.export import LogRecordExportResult
from rig import PATIENCE_S, Rig, free_port, is_listening
from sdk import HEADERS, SPAN_ID, TRACE_ID, listen, records

EXPORT = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"


def request(text: str, count: int = 1) -> ExportLogsServiceRequest:
    message = ExportLogsServiceRequest()
    scope = message.resource_logs.add().scope_logs.add()
    for _ in range(count):
        scope.log_records.add().body.string_value = text
    return message


class Receiver(Rig):
    def stored(self, *words: str) -> list[Any]:
        lines = self.fishweir("cat", "--state", "state", "--format", "json", *words).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def export(self, exporter: HttpExporter | GrpcExporter, name: str, count: int = 1) -> None:
        self.addCleanup(exporter.shutdown)
        self.assertEqual(exporter.export(records(name, count)), LogRecordExportResult.SUCCESS, self.said())

    def call(self, address: str, message: ExportLogsServiceRequest, token: str = "sesame") -> Any:
        """The response, or else the error."""
        with grpc.insecure_channel(address) as channel:
            export = channel.unary_unary(EXPORT, None, ExportLogsServiceResponse.FromString)
            try:
                return export(message.SerializeToString(), PATIENCE_S, [("authorization", f"Bearer {token}")])
            except grpc.RpcError as error:
                return error

    def test_what_each_exporter_was_told_is_stored_survives_a_kill(self) -> None:
        process, address = listen(self)
        url, common = f"http://{address}/v1/logs", dict[str, Any](headers=HEADERS, timeout=PATIENCE_S)
        exporters: dict[str, HttpExporter | GrpcExporter] = {
            "http": HttpExporter(url, **common),
            "http-gzip": HttpExporter(url, compression=Compression.Gzip, **common),
            "grpc": GrpcExporter(address, insecure=True, **common),
            "grpc-gzip": GrpcExporter(address, insecure=True, compression=grpc.Compression.Gzip, **common),
        }
        for name, exporter in exporters.items():
            self.export(exporter, name, 1000)
        self.kill(process)

        self.assertEqual(len(self.stored()), 8000)
        errors = self.stored(
            "--where",
            f"severity_number >= 17 and http.status = 502 and trace_id = '{TRACE_ID}' and user.tags.0 = 'é'"
            " and resource.process.pid < 10 and resource.service.name = 'shop' and scope.name = 'cart'",
        )
        wanted = [f"{name} declined {number}" for name in exporters for number in range(1000)]
        self.assertEqual([event["message"] for event in errors], wanted)
        event = errors[-1]
        self.assertEqual([event[key] for key in ["host", "sourcetype"]], ["web1", "shop"])
        self.assertEqual(event["time"], "2026-03-04T05:06:07.000000001Z")
        self.assertEqual([event["fields"][key] for key in ["severity", "span_id"]], ["ERROR", SPAN_ID])
        self.assertIn("main:shop", self.fishweir("feeds", "--state", "state", status=None).stdout)

    def test_both_exporters_over_tls(self) -> None:
        openssl = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        openssl += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        subprocess.run(openssl.split(), cwd=self.folder, check=True, capture_output=True)
        _, address = listen(self, "--tls-cert", "cert.pem", "--tls-key", "key.pem", scheme="otlp+tls")
        certificate, common = self.folder / "cert.pem", dict[str, Any](headers=HEADERS, timeout=PATIENCE_S)
        # In `requests`, this variable wins over the certificate that an exporter is given.
        self.enterContext(mock.patch.dict(os.environ, REQUESTS_CA_BUNDLE=str(certificate)))
        self.export(HttpExporter(f"https://{address}/v1/logs", str(certificate), **common), "http")
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        self.export(GrpcExporter(f"https://{address}", credentials=credentials, **common), "grpc")
        self.assertEqual(len(self.stored()), 4)

    def test_grpc_is_told_what_it_must_not_send_again(self) -> None:
        _, address = listen(self)
        refused = self.call(address, request("a"), token="guess")
        self.assertEqual(refused.code(), grpc.StatusCode.UNAUTHENTICATED)
        self.assertIn("Authorization: Bearer", refused.details())
        self.assertEqual(
            self.call(address, request("x" * (33 << 20))).code(), grpc.StatusCode.RESOURCE_EXHAUSTED
        )

        message = request("kept", 2)
        crowded = message.resource_logs[0].scope_logs[0].log_records[0]
        for number in range(16_385):
            crowded.attributes.add(key=str(number))
        partial = self.call(address, message).partial_success
        self.assertEqual(partial.rejected_log_records, 1)
        self.assertIn("16,384 attributes", partial.error_message)
        self.assertFalse(self.call(address, request("whole")).HasField("partial_success"))
        self.assertEqual([event["message"] for event in self.stored()], ["kept", "whole"])

    def test_a_rate_limit_gives_unavailable_with_a_delay(self) -> None:
        port = free_port()
        source = (
            f"[[source]]\nurl = 'otlp://127.0.0.1:{port}'\nname = 'in'\nlimit = 1\nbusy_timeout = '100ms'\n"
        )
        (self.folder / "config.toml").write_text(source)
        process = self.start("--config", "config.toml", "--state", "state")
        self.eventually(lambda: is_listening(port))
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(self.call, f"127.0.0.1:{port}", request("a", 1000)) for _ in range(4)]
            self.eventually(lambda: any(call.done() for call in calls))
            refused = next(call.result() for call in calls if call.done())
            self.kill(process)
        self.assertEqual(refused.code(), grpc.StatusCode.UNAVAILABLE)
        status, info = (
            Status.FromString(dict(refused.trailing_metadata())["grpc-status-details-bin"]),
            RetryInfo(),
        )
        self.assertTrue(status.details[0].Unpack(info))
        self.assertEqual((status.code, info.retry_delay.seconds), (14, 1))
