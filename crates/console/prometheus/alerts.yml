# Prometheus alert rules for fishweir. Add this file to `rule_files`, and scrape the console's /metrics in a job
# called `fishweir`. Only the first rule depends on that name.
groups:
  - name: fishweir
    rules:
      - alert: FishweirUnreachable
        expr: up{job="fishweir"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "fishweir on {{ $labels.instance }} cannot be scraped"
          description: It has stopped, refuses the token, or cannot read its state.

      - alert: FishweirNotRunning
        expr: fishweir_running == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No pipeline is running on {{ $labels.instance }}"
          description: Start it. It resumes where it stopped.

      # The time is the pipeline's own, so a restart of either side does not begin the wait again.
      - alert: FishweirDestinationDown
        expr: time() - fishweir_destination_down_since_timestamp_seconds > 300
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.destination }} is down for {{ $labels.instance }}"
          description: >-
            {{ range printf "fishweir_destination_error_info{instance=%q,destination=%q}" $labels.instance $labels.destination | query }}{{ .Labels.error }}{{ end }}

      - alert: FishweirDestinationStalled
        expr: >-
          fishweir_destination_queued_events > 0
          and increase(fishweir_destination_delivered_events_total[10m]) == 0
          unless fishweir_destination_down_since_timestamp_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} takes none of the events that wait on {{ $labels.instance }}"
          description: It was removed from the config while events were queued for it, or nothing is delivering them.

      - alert: FishweirReloadFailed
        expr: fishweir_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an old config, and the new one would fail a restart"
          description: >-
            {{ range printf "fishweir_reload_error_info{instance=%q}" $labels.instance | query }}{{ .Labels.error }}{{ end }}

      - alert: FishweirStoreFull
        expr: fishweir_queue_full == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The store on {{ $labels.instance }} is full"
          description: Reading has stopped, or events are dropped, as `when_full` says.

      - alert: FishweirStoreFilling
        expr: >-
          fishweir_queue_size_bytes / fishweir_queue_limit_bytes > 0.8
          or fishweir_queue_events / fishweir_queue_limit_events > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The store on {{ $labels.instance }} is over 80% full"
          description: Mend a destination, set a retention or raise the limit. A store that is only a second copy makes room by itself.

      - alert: FishweirTransferCacheFull
        expr: fishweir_transfer_cache_full == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Reading on {{ $labels.instance }} waits for {{ $labels.destination }}"
          description: Mend the destination, or raise its transfer cache limit.

      # A source has no series until its first commit, which may already count a loss.
      - alert: FishweirBytesLost
        expr: >-
          fishweir_source_lost_bytes > fishweir_source_lost_bytes offset 15m
          or (fishweir_source_lost_bytes > 0 unless fishweir_source_lost_bytes offset 15m)
          and on (job, instance) fishweir_running offset 15m
        labels: { severity: critical }
        annotations:
          summary: "Logs of {{ $labels.source }} on {{ $labels.instance }} went out of reach unread"
          description: "`fishweir notables` says which, and why."

      - alert: FishweirEventsDropped
        expr: >-
          increase(fishweir_source_dropped_events_total[15m]) > 0
          or increase(fishweir_destination_dropped_events_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops events of {{ $labels.source }}{{ $labels.destination }}"
          description: "`fishweir notables` says why."

      - alert: FishweirGovernorLimiting
        expr: fishweir_governor_state{state="limiting"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The governor on {{ $labels.instance }} has held a flood back for 30 minutes"
          description: Events arrive late. `fishweir status` shows which source is held.

      - alert: FishweirNodeUnreachable
        expr: fishweir_node_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the node {{ $labels.node }}"
          description: "`fishweir status` has the error."

      # A job does not count as failing while it tries again, so this looks back over that.
      - alert: FishweirJobFailing
        expr: max_over_time(fishweir_job_failing[10m]) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.source }} on {{ $labels.instance }} is failing"
          description: "`fishweir jobs` has the error."

      # One feed stands for all of an outage, and one that is acknowledged has no series. Its reason is no label of
      # the alert, which would end and begin again whenever that changed. The feed's own limit has passed already.
      - alert: FishweirFeedRed
        expr: max without (state, reason) (fishweir_feed_alert{state="red"})
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.kind }} feed {{ $labels.feed }} on {{ $labels.instance }} is red"
          description: >-
            {{ range printf "fishweir_feed_alert{instance=%q,tenant=%q,kind=%q,feed=%q}" $labels.instance $labels.tenant $labels.kind $labels.feed | query }}{{ .Labels.reason }}{{ end }}
