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
