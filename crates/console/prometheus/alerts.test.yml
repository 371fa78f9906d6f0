# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a destination pages once, with its latest error, until it recovers
    interval: 1m
    input_series:
      - series: fishweir_destination_down_since_timestamp_seconds{instance="a", destination="hec://b"}
        values: 0x30 stale
      - series: fishweir_destination_error_info{instance="a", destination="hec://b", error="refused"}
        values: 1x10 stale
      - series: fishweir_destination_error_info{instance="a", destination="hec://b", error="HTTP 403"}
        values: _x11 1x19 stale
      - series: fishweir_destination_queued_events{instance="a", destination="hec://b"}
        values: 5x30 0x10
      - series: fishweir_destination_delivered_events_total{instance="a", destination="hec://b"}
        values: 0x30 5x10
    alert_rule_test:
      - { eval_time: 4m, alertname: FishweirDestinationDown }
      - eval_time: 20m
        alertname: FishweirDestinationDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, destination: "hec://b" }
            exp_annotations: { summary: "hec://b is down for a", description: HTTP 403 }
      - { eval_time: 20m, alertname: FishweirDestinationStalled }
      - { eval_time: 32m, alertname: FishweirDestinationDown }

  - name: a failed reload gives its cause
    interval: 1m
    input_series:
      - { series: 'fishweir_reload_failed{instance="a"}', values: 1x10 }
      - { series: 'fishweir_reload_error_info{instance="a", error="line 3"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: FishweirReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a runs an old config, and the new one would fail a restart
              description: line 3

  - name: only a new loss pages, even that of a new source
    interval: 1m
    input_series:
      - { series: 'fishweir_running{instance="a"}', values: 1x60 }
      - { series: 'fishweir_source_lost_bytes{instance="a", source="old"}', values: 7x20 9x40 }
      - { series: 'fishweir_source_lost_bytes{instance="a", source="new"}', values: _x40 3x20 }
    promql_expr_test:
      - { eval_time: 10m, expr: 'count by (source) (ALERTS{alertname="FishweirBytesLost"})' }
      - eval_time: 25m
        expr: count by (source) (ALERTS{alertname="FishweirBytesLost"})
        exp_samples: [{ labels: '{source="old"}', value: 1 }]
      - eval_time: 45m
        expr: count by (source) (ALERTS{alertname="FishweirBytesLost"})
        exp_samples: [{ labels: '{source="new"}', value: 1 }]

  - name: a red feed pages by name, and stays one alert when its cause changes
    interval: 1m
    input_series:
      - series: fishweir_feed_alert{instance="a", tenant="t", kind="host", feed="web\"2", priority="high", state="red", reason="unknown"}
        values: 1x4 stale
      - series: fishweir_feed_alert{instance="a", tenant="t", kind="host", feed="web\"2", priority="high", state="red", reason="silent"}
        values: _x5 1x4 stale
      - series: fishweir_feed_alert{instance="a", tenant="t", kind="host", feed="web3", priority="high", state="orange", reason="flood"}
        values: 1x20
      - { series: 'fishweir_feeds{instance="a", state="red"}', values: 3x20 }
    alert_rule_test:
      - eval_time: 5m
        alertname: FishweirFeedRed
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, tenant: t, kind: host, feed: web"2, priority: high }
            exp_annotations: { summary: The host feed web"2 on a is red, description: silent }
      - { eval_time: 12m, alertname: FishweirFeedRed }

  # The instance `sick` has every fault, `brief` has some for two minutes, and `well` has none.
  - name: each of the other rules fires for a lasting fault, and only for that
    interval: 1m
    input_series:
      - { series: 'up{job="fishweir", instance="sick"}', values: 0x40 }
      - { series: 'up{job="fishweir", instance="brief"}', values: 1x37 0x2 }
      - { series: 'up{job="other", instance="well"}', values: 0x40 }
      - { series: 'fishweir_running{instance="sick"}', values: 0x40 }
      - { series: 'fishweir_running{instance="brief"}', values: 1x37 0x2 }
      - { series: 'fishweir_destination_queued_events{instance="sick"}', values: 5x40 }
      - { series: 'fishweir_destination_delivered_events_total{instance="sick"}', values: 9x40 }
      - { series: 'fishweir_destination_queued_events{instance="well"}', values: 5x40 }
      - { series: 'fishweir_destination_delivered_events_total{instance="well"}', values: 0+5x40 }
      - { series: 'fishweir_queue_full{instance="sick"}', values: 1x40 }
      - { series: 'fishweir_queue_full{instance="brief"}', values: 0x37 1x2 }
      - { series: 'fishweir_queue_size_bytes{instance="sick"}', values: 90x40 }
      - { series: 'fishweir_queue_limit_bytes{instance="sick"}', values: 100x40 }
      - { series: 'fishweir_queue_events{instance="well"}', values: 70x40 }
      - { series: 'fishweir_queue_limit_events{instance="well"}', values: 100x40 }
      - { series: 'fishweir_transfer_cache_full{instance="sick"}', values: 1x40 }
      - { series: 'fishweir_transfer_cache_full{instance="well"}', values: 0x40 }
      - { series: 'fishweir_source_dropped_events_total{instance="sick"}', values: 0+1x40 }
      - { series: 'fishweir_destination_dropped_events_total{instance="well"}', values: 7x40 }
      - { series: 'fishweir_governor_state{instance="sick", state="limiting"}', values: 1x40 }
      - { series: 'fishweir_governor_state{instance="well", state="watching"}', values: 1x40 }
      - { series: 'fishweir_node_up{instance="sick"}', values: 0x40 }
      - { series: 'fishweir_node_up{instance="brief"}', values: 1x37 0x2 }
      - { series: 'fishweir_job_failing{instance="sick"}', values: 1x9 0x3 1x9 0x3 1x9 0x3 }
      - { series: 'fishweir_job_failing{instance="brief"}', values: 0x37 1x2 }
    promql_expr_test:
      - eval_time: 40m
        expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="FishweirUnreachable", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirNotRunning", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirDestinationStalled", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirStoreFull", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirStoreFilling", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirTransferCacheFull", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirEventsDropped", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirGovernorLimiting", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirNodeUnreachable", instance="sick"}', value: 1 }
          - { labels: '{alertname="FishweirJobFailing", instance="sick"}', value: 1 }
