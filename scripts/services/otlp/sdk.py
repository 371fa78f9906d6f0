"""Log records as a program that uses the SDK makes them, and a receiver to send them to."""

import subprocess
from collections.abc import Sequence
from typing import Any

from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider, ReadableLogRecord
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context
from rig import Rig, free_port, is_listening

HEADERS = {"authorization": "Bearer sesame"}
TRACE_ID, SPAN_ID = "5b8efff798038103d269b633813fc60c", "00e19b7ec3c1b174"
TIME_NS = 1_772_600_767_000_000_001


def records(name: str, count: int = 1) -> Sequence[ReadableLogRecord]:
    """For each of `count`, an error within a trace and a record whose body is a map."""
    attributes: dict[str, Any] = {"service.name": "shop", "host.name": "web1", "process.pid": 7}
    resource = Resource(attributes | {"process.command_args": ["shop", "-v"], "build": "42"}, "https://r/1")
    exporter, provider = InMemoryLogRecordExporter(), LoggerProvider(resource, shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    logger = provider.get_logger("cart", "1.2", "https://s/2", {"sampled": True})
    span = SpanContext(int(TRACE_ID, 16), int(SPAN_ID, 16), False, TraceFlags(TraceFlags.SAMPLED))
    for number in range(count):
        logger.emit(
            timestamp=TIME_NS,
            context=set_span_in_context(NonRecordingSpan(span)),
            severity_number=SeverityNumber.ERROR,
            severity_text="ERROR",
            body=f"{name} declined {number}",
            attributes={"http.status": 502, "ratio": 2.0, "user": {"tags": ["é", None]}, "severity": "mine"},
        )
        logger.emit(timestamp=TIME_NS, body={"from": name, "number": number}, event_name="checkout")
    return exporter.get_finished_logs()


def listen(rig: Rig, *words: str, scheme: str = "otlp") -> tuple["subprocess.Popen[bytes]", str]:
    """Starts a receiver with the state folder `state`, and returns it with its address."""
    port = free_port()
    process = rig.start(f"{scheme}://127.0.0.1:{port}", "--state", "state", *words)
    rig.eventually(lambda: is_listening(port))
    return process, f"127.0.0.1:{port}"
