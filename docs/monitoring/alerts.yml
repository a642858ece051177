# Prometheus alert rules for rp-dag. Each has an entry of the same name in docs/runbook.md.
# They expect the scrape job to be called rp-dag.
groups:
  - name: rp-dag
    rules:
      - alert: RpDagDown
        expr: up{job="rp-dag"} == 0 or absent(up{job="rp-dag"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The worker {{ $labels.instance }} does not answer"}
      - alert: RpDagNotReady
        expr: rpdag_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The worker {{ $labels.instance }} is not ready; /readyz names the cause"}
      - alert: RpDagProblem
        expr: rpdag_problem_age_seconds > 120
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has had the problem {{ $labels.code }} for {{ $value | humanizeDuration }}"}
      - alert: RpDagBacklogOld
        expr: rpdag_backlog_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Messages in {{ $labels.stream }} have waited for {{ $value | humanizeDuration }}"}
      - alert: RpDagStreamLostMessages
        expr: >-
          increase(rpdag_stream_trimmed_messages_total[15m])
          + increase(rpdag_stream_rewinds_total[15m])
          + increase(rpdag_stream_recreations_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.stream }} was trimmed, rewound or re-created"}
      - alert: RpDagRejects
        expr: increase(rpdag_rejects_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages in {{ $labels.stream }} are being refused"}
      - alert: RpDagDiskLow
        expr: rpdag_disk_free_bytes < 2 * rpdag_disk_reserve_bytes or rpdag_disk_free_bytes < 0.1 * rpdag_disk_total_bytes
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The data folder of {{ $labels.instance }} has {{ $value | humanize1024 }}B free"}
      - alert: RpDagPartitionsDisagree
        expr: rpdag_partition_count_disagrees == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Workers run with different --partitions"}

  - name: rp-dag-log
    rules:
      - alert: RpDagMissingKeys
        expr: increase(rpdag_log_failed_keys_total{reason="missing"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Announced log entries were gone from Valkey"}
      - alert: RpDagStalledRuns
        expr: delta(rpdag_log_stalled_runs[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "More runs have stalled in the last hour"}

  - name: rp-dag-workflows
    rules:
      # increase() misses the runs that a series has when it is first scraped, such as a new workflow's only failure.
      - record: workflow_status:rpdag_runs_total:increase15m
        expr: >-
          sum by (workflow, status) (
            (rpdag_runs_total unless rpdag_runs_total offset 15m) and on (job, instance) (up offset 15m == 1)
            or increase(rpdag_runs_total[15m])
          )
      - alert: RpDagWorkflowFailing
        expr: >-
          sum by (workflow) (workflow_status:rpdag_runs_total:increase15m{status="failed"})
          / sum by (workflow) (workflow_status:rpdag_runs_total:increase15m{status=~"done|failed"}) > 0.05
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.workflow }} failed in 15 minutes"}
      - alert: RpDagWorkflowSlow
        expr: >-
          sum by (workflow) (rate(rpdag_run_duration_seconds_sum[30m]))
          / sum by (workflow) (rate(rpdag_run_duration_seconds_count[30m]))
          > 3 * sum by (workflow) (rate(rpdag_run_duration_seconds_sum[1d] offset 1h))
          / sum by (workflow) (rate(rpdag_run_duration_seconds_count[1d] offset 1h)) > 1
          and sum by (workflow) (increase(rpdag_run_duration_seconds_count[30m])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Runs of {{ $labels.workflow }} take {{ $value | humanizeDuration }}, over three times the usual"}
      - alert: RpDagTooManyWorkflows
        expr: sum(increase(rpdag_runs_total{workflow="(other)"}[15m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Some workflows have no metrics of their own"}
      - alert: RpDagTracesDropped
        expr: increase(rpdag_otlp_dropped_traces_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Traces of {{ $labels.instance }} do not reach the collector: {{ $labels.reason }}"}

  - name: rp-dag-triggers
    rules:
      - alert: RpDagTriggerEditsQueued
        expr: rpdag_outbox_edits > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} trigger edits wait for the bus"}
      - alert: RpDagTriggerScriptUnknown
        expr: rpdag_triggers_unknown_script > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} enabled triggers name a script that the catalogue lacks"}
      - alert: RpDagFiringsWaiting
        expr: rpdag_firings_oldest_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A firing has waited for {{ $value | humanizeDuration }}"}
      - alert: RpDagFiringsFailed
        expr: rpdag_firings_failed > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} firings have failed and wait for a retry"}
      - alert: RpDagTriggerUntaken
        expr: rpdag_triggers_untaken > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No runtime takes the firings of {{ $value }} durable triggers"}
      - alert: RpDagEventsMissed
        expr: rpdag_triggers_refused > 0 or increase(rpdag_event_losses_total[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Events of durable triggers are not kept, or have expired unread"}

  - name: rp-dag-projections
    rules:
      - alert: RpDagProjectionLag
        expr: rpdag_projection_lag_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Dictionaries in Valkey are {{ $value | humanizeDuration }} behind"}
      - alert: RpDagProjectionMisses
        expr: >-
          increase(rpdag_projection_fk_resolve_miss_total[30m])
          > 0.05 * increase(rpdag_projection_fk_resolved_total[30m])
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "References in {{ $labels.dict }}.{{ $labels.fk_field }} find no label"}
      - alert: RpDagProjectionBytes
        # Set this to about half of Valkey's maxmemory.
        expr: sum(rpdag_projection_bytes) > 1e9
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Dictionaries take {{ $value | humanize }}B of Valkey"}
      - alert: RpDagProjectionParked
        expr: rpdag_projection_parked_keys > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} dictionary keys in Valkey hold another type"}
      - alert: RpDagSlotHoldsWAL
        # Set this well below the room on PostgreSQL's WAL disk.
        expr: rpdag_source_wal_bytes > 2^30
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The replication slot {{ $labels.slot }} holds {{ $value | humanize1024 }}B of WAL"}
