"""Sends events and metrics with Splunk's own SDK to 127.0.0.1, at the port given, and checks the answers."""

import os
import sys
import unittest

from splunk_sdk.auth import TokenAuthManager
from splunk_sdk.base_client import BaseClient, HTTPError
from splunk_sdk.common.context import Context
from splunk_sdk.ingest.v1beta2 import Event, IngestAPI, Metric, MetricAttribute, MetricEvent


def client(token: str = os.environ["FISHWEIR_TOKEN"]) -> IngestAPI:
    # Both hosts default to Splunk's own.
    context = Context(host="127.0.0.1", api_host="127.0.0.1", port=sys.argv[1], scheme="http", tenant="acme")
    return IngestAPI(BaseClient(context, TokenAuthManager(token)))


class CloudSdk(unittest.TestCase):
    def test_events_are_accepted(self) -> None:
        event = Event(body="café", attributes={"region": "eu"}, host="web1", timestamp=1772532902250)
        self.assertEqual(client().post_events([event]).code, "SUCCESS")

    def test_metrics_are_accepted(self) -> None:
        defaults = MetricAttribute(default_dimensions={"zone": "a"}, default_unit="jobs")
        event = MetricEvent(body=[Metric(name="load", value=1.5, dimensions={"core": "0"})], attributes=defaults)
        self.assertEqual(client().post_metrics([event]).code, "SUCCESS")

    def test_an_unknown_token_is_refused(self) -> None:
        with self.assertRaises(HTTPError) as refusal:
            client("unknown").post_events([Event(body="refused")])
        self.assertEqual(refusal.exception.http_status_code, 401)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
